package provider

import "time"

// Stats is a snapshot of the load that a provider reports to clients.
type Stats struct {
	Service string
	// Serving is true from the server's start until it is marked as leaving, whether or not ZooKeeper is reachable.
	Serving bool
	// Calls and Streams are the numbers in flight.
	Calls, Streams int
	// Connections is the number of open client connections.
	Connections int
	// Latency is the mean duration of recent calls, and ErrorRate the fraction of recent calls that ended with a
	// server error. Both decay while the server is idle.
	Latency   time.Duration
	ErrorRate float64
	// DeadlineSheds counts the calls that were refused because they would miss their deadline, and LimitSheds those
	// that were refused at the concurrency limit.
	DeadlineSheds, LimitSheds uint64
	// ConcurrencyLimit is the limit in force, or 0 if there is none. An adaptive limit is in force only during overload.
	ConcurrencyLimit int
}

// Stats returns the current load.
func (p *Provider) Stats() Stats {
	counters := p.meter.Stats()
	stats := Stats{
		Service: p.instance.Service, Serving: p.serving.Load(),
		Calls: counters.Calls, Streams: counters.Streams,
		Latency: counters.Latency, ErrorRate: counters.ErrorRate,
		DeadlineSheds: counters.DeadlineSheds, LimitSheds: counters.LimitSheds, ConcurrencyLimit: counters.ConcurrencyLimit,
	}
	if lis := p.listener.Load(); lis != nil {
		stats.Connections = lis.countConnections()
	}
	return stats
}
