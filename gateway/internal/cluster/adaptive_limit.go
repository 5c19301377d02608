package cluster

import "time"

const (
	// initialLimit is the default limit on the requests that await response headers from one HTTP/1.1 endpoint.
	initialLimit = 128
	// limitTTL is how long a raised limit outlasts the last queued request.
	limitTTL = time.Minute

	// While requests are queued, the limit doubles every fastGrowthInterval up to fastGrowthLimit, and then every
	// slowGrowthInterval. While the service is saturated, the interval is saturatedLatencyFactor times its latency,
	// up to maxGrowthInterval, so that growth slows only as far as it increases the latency.
	fastGrowthLimit        = 1024
	fastGrowthInterval     = 200 * time.Millisecond
	slowGrowthInterval     = time.Second
	maxGrowthInterval      = 4 * time.Second
	saturatedLatencyFactor = 4

	// latencyTolerance is the increase in latency that never indicates saturation.
	latencyTolerance = 25 * time.Millisecond
)

// limitController decides when the default limit doubles, during one period in which requests are queued.
//
// A server that has fewer workers than requests queues them itself, so that even its fastest responses become slower.
// More connections do not help it. A server that is slow but concurrent, or that holds long polls, shows no such
// increase, and needs a higher limit. The limit never stops growing, because a change in traffic can look like saturation.
type limitController struct {
	grownAt time.Duration
	// minLatency is that of the whole period, and recentMinLatency that since the last update. 0 means no response.
	minLatency, recentMinLatency time.Duration
	// saturatedLatency is the last recentMinLatency if that indicated saturation, and otherwise 0.
	saturatedLatency time.Duration
}

func (c *limitController) isSaturated() bool { return c.saturatedLatency > 0 }

func (c *limitController) recordLatency(latency time.Duration) {
	if c.recentMinLatency == 0 || latency < c.recentMinLatency {
		c.recentMinLatency = max(latency, 1)
	}
}

// updateLimit returns the limit that follows limit at now.
func (c *limitController) updateLimit(limit int32, now time.Duration) int32 {
	if c.recentMinLatency != 0 {
		if c.minLatency == 0 || c.recentMinLatency < c.minLatency {
			c.minLatency = c.recentMinLatency
		}
		c.saturatedLatency = 0
		if c.recentMinLatency > c.minLatency*3/2+latencyTolerance {
			c.saturatedLatency = c.recentMinLatency
		}
		c.recentMinLatency = 0
	}
	interval := fastGrowthInterval
	if limit >= fastGrowthLimit {
		interval = slowGrowthInterval
	}
	interval = max(interval, min(saturatedLatencyFactor*c.saturatedLatency, maxGrowthInterval))
	if now-c.grownAt < interval {
		return limit
	}
	c.grownAt = now
	return 2 * limit
}
