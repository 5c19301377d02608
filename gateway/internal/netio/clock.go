package netio

import "time"

var epoch = time.Now()

// Now reads the monotonic clock, at half the cost of time.Now. It is never 0.
func Now() time.Duration { return time.Since(epoch) + 1 }

// IdleClock measures, from tick to tick, how long a connection has had no requests.
type IdleClock struct {
	requestCount uint32
	since        time.Duration
}

// Update returns the idle time. busy is whether the connection has a request now,
// and requestCount is any number that changes with each request.
func (c *IdleClock) Update(now time.Duration, busy bool, requestCount uint32) time.Duration {
	if busy || c.requestCount != requestCount || c.since == 0 {
		*c = IdleClock{requestCount, now}
	}
	return now - c.since
}
