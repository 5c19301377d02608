package cluster

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/usherlb/usher/gateway/internal/streaminfo"
	"github.com/usherlb/usher/internal/latency"
	"github.com/usherlb/usher/stats"
)

// latencyBounds are the inclusive upper bounds of the latency histogram's buckets.
var latencyBounds = [...]time.Duration{
	500 * time.Microsecond, time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond,
	10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond, 100 * time.Millisecond,
	250 * time.Millisecond, 500 * time.Millisecond, time.Second, 2500 * time.Millisecond,
	5 * time.Second, 10 * time.Second,
}

// Counters are the request metrics of one service. They are sharded, so that cores do not contend for them.
type Counters struct {
	shards []counterShard
	// Unanswered is the number of admitted requests without response headers. The proxy maintains it.
	Unanswered atomic.Int64
}

type counterShard struct {
	requests                             [streaminfo.ResponseCodeCount]atomic.Uint64
	latencyBuckets                       [len(latencyBounds) + 1]atomic.Uint64
	latencySum                           atomic.Int64
	retries                              atomic.Uint64
	droppedTrailers                      atomic.Uint64
	hedges, hedgeWins, sheds, rejections atomic.Uint64
	queueTimeBuckets                     [len(latencyBounds) + 1]atomic.Uint64
	queueTimeSum                         atomic.Int64
	// recentLatencies is nil until the first request, since most shards of a large registry's services get none.
	recentLatencies atomic.Pointer[latency.Histogram]
}

func newCounters(shardCount int) *Counters {
	return &Counters{shards: make([]counterShard, shardCount)}
}

// RecordRequest counts a finished request.
func (c *Counters) RecordRequest(shardIndex int, info *streaminfo.StreamInfo) {
	shard := &c.shards[shardIndex]
	shard.requests[info.ResponseCode].Add(1)
	shard.latencyBuckets[findBucket(info.Duration)].Add(1)
	shard.latencySum.Add(int64(info.Duration))
	if info.QueueTime > 0 {
		shard.queueTimeBuckets[findBucket(info.QueueTime)].Add(1)
		shard.queueTimeSum.Add(int64(info.QueueTime))
	}
	if info.Hedge != streaminfo.NotHedged {
		shard.hedges.Add(1)
	}
	if info.Hedge == streaminfo.HedgeWon {
		shard.hedgeWins.Add(1)
	}
	if info.ShedCount > 0 {
		shard.sheds.Add(uint64(info.ShedCount))
	}
	if info.ResponseCode == streaminfo.FromHTTPStatus(101) {
		return // The duration of a tunnel is not a latency.
	}
	if shard.recentLatencies.Load() == nil {
		shard.recentLatencies.CompareAndSwap(nil, new(latency.Histogram))
	}
	shard.recentLatencies.Load().Record(info.StartTime+info.Duration, info.Duration)
}

func findBucket(duration time.Duration) (index int) {
	for index < len(latencyBounds) && duration > latencyBounds[index] {
		index++
	}
	return index
}

// RecordRejection counts a request that the gateway refused because of the service's limits.
func (c *Counters) RecordRejection(shardIndex int) { c.shards[shardIndex].rejections.Add(1) }

// RecordRetry counts an attempt other than a request's first and its hedge.
func (c *Counters) RecordRetry(shardIndex int) { c.shards[shardIndex].retries.Add(1) }

// RecordDroppedTrailers counts a message whose HTTP/1.1 framing could not carry its trailers.
func (c *Counters) RecordDroppedTrailers(shardIndex int) { c.shards[shardIndex].droppedTrailers.Add(1) }

// Totals are the sums of Counters over all shards and response codes.
type Totals struct {
	// Errors counts the requests for which streaminfo.ResponseCode.IsError is true.
	Requests, Errors, Retries uint64
	LatencySum                time.Duration
	Hedges, Sheds, Rejections uint64
	// QueuedRequests counts the finished requests that waited for a slot, and QueueTimeSum is their total wait.
	QueuedRequests uint64
	QueueTimeSum   time.Duration
}

// Totals returns the sums. It does not allocate.
func (c *Counters) Totals() Totals {
	var totals Totals
	for i := range c.shards {
		shard := &c.shards[i]
		for code := range shard.requests {
			count := shard.requests[code].Load()
			totals.Requests += count
			if count > 0 && streaminfo.ResponseCode(code).IsError() {
				totals.Errors += count
			}
		}
		for bucket := range shard.queueTimeBuckets {
			totals.QueuedRequests += shard.queueTimeBuckets[bucket].Load()
		}
		totals.QueueTimeSum += time.Duration(shard.queueTimeSum.Load())
		totals.Hedges += shard.hedges.Load()
		totals.Sheds += shard.sheds.Load()
		totals.Rejections += shard.rejections.Load()
		totals.Retries += shard.retries.Load()
		totals.LatencySum += time.Duration(shard.latencySum.Load())
	}
	return totals
}

// AppendRecentLatencies appends the sliding-window histogram of each shard that has one, for latency.Summarize.
func (c *Counters) AppendRecentLatencies(histograms []*latency.Histogram) []*latency.Histogram {
	for i := range c.shards {
		if histogram := c.shards[i].recentLatencies.Load(); histogram != nil {
			histograms = append(histograms, histogram)
		}
	}
	return histograms
}

func newHistogram() stats.Histogram {
	return stats.Histogram{Bounds: slices.Clone(latencyBounds[:]), Counts: make([]uint64, len(latencyBounds)+1)}
}

// sumShards returns the statistics of the service, without Name and Endpoints.
func (c *Counters) sumShards() stats.Service {
	result := stats.Service{Requests: map[string]uint64{}, Latency: newHistogram(), QueueTime: newHistogram()}
	for i := range c.shards {
		shard := &c.shards[i]
		for code := range shard.requests {
			if count := shard.requests[code].Load(); count > 0 {
				result.Requests[streaminfo.ResponseCode(code).String()] += count
			}
		}
		for bucket := range shard.latencyBuckets {
			result.Latency.Counts[bucket] += shard.latencyBuckets[bucket].Load()
			result.QueueTime.Counts[bucket] += shard.queueTimeBuckets[bucket].Load()
		}
		result.QueueTime.Sum += time.Duration(shard.queueTimeSum.Load())
		result.Hedges += shard.hedges.Load()
		result.HedgeWins += shard.hedgeWins.Load()
		result.Sheds += shard.sheds.Load()
		result.Rejections += shard.rejections.Load()
		result.Latency.Sum += time.Duration(shard.latencySum.Load())
		result.Retries += shard.retries.Load()
		result.DroppedTrailers += shard.droppedTrailers.Load()
	}
	return result
}
