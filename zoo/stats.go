package zoo

// Stats is a copy of a client's counters.
type Stats struct {
	State State
	// Sessions counts the established sessions. Each after the first replaced a lost one.
	Sessions uint64
	// Reconnects counts the connections after the first, in the same session or a new one.
	Reconnects uint64
	// Requests counts the requests sent, including retries and excluding pings. A batch counts as one.
	Requests uint64
	// InFlight is the number of requests that await their reply.
	InFlight int
	// Watches is the number of watches with at least one subscriber. A node has up to two, on its
	// data and on its children, regardless of the number of subscribers.
	Watches int
}

// Stats returns the counters.
func (c *Client) Stats() Stats {
	stats := Stats{Requests: c.requestCount.Load(), Watches: c.watches.count()}
	c.mu.Lock()
	defer c.mu.Unlock()
	stats.State, stats.Sessions, stats.Reconnects = c.status.State, c.sessionCount, max(c.status.Epoch, 1)-1
	if c.session.ctx.Err() == nil { // session.close fills the semaphore of a session that has ended.
		stats.InFlight = len(c.session.requestSlots)
	}
	return stats
}

func (t *watchTable) count() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.subs[dataWatch]) + len(t.subs[childWatch])
}
