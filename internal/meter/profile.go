package meter

import (
	"math"
	"math/bits"
)

const (
	// A bucket's means cover at most maxBucketWeight calls. Without new calls its weight decays to the weight that a
	// reliable mean needs: weightPerSpread per unit of squared coefficient of variation, and at least minBucketWeight.
	minBucketWeight, maxBucketWeight = 16, 512
	weightPerSpread                  = 48
	bucketDecay                      = 0.75

	// A bucket is below saturation if the server could complete headroomRatio times its concurrency in its latency.
	headroomRatio = 1.4

	// A bucket that is staleRatio times faster than one below saturation predates a slowdown.
	staleRatio = 3
	// Two values are level if the lower one is at least flatRatio of the other.
	flatRatio = 0.8
)

// latencyProfile is the mean latency as a function of the concurrency at admission, in buckets of 1, 2, 3 to 4,
// 5 to 8 and so on. It is flat up to the server's parallelism, and proportional beyond.
type latencyProfile struct {
	buckets [24]profileBucket
	spread  float64 // the moving mean of the squared relative deviation of a call from its bucket
}

type profileBucket struct{ weight, concurrency, latency float64 }

func (b *profileBucket) merge(other profileBucket) {
	if other.weight == 0 {
		return
	}
	b.weight += other.weight
	b.concurrency += (other.concurrency - b.concurrency) * other.weight / b.weight
	b.latency += (other.latency - b.latency) * other.weight / b.weight
}

func (p *latencyProfile) getIndex(concurrency int64) int {
	return min(bits.Len64(uint64(max(concurrency, 1)-1)), len(p.buckets)-1)
}

func (p *latencyProfile) record(s sample) {
	bucket := &p.buckets[p.getIndex(s.concurrency)]
	bucket.merge(profileBucket{1, float64(s.concurrency), float64(s.latency)})
	bucket.weight = min(bucket.weight, maxBucketWeight)
	deviation := float64(s.latency+1)/(bucket.latency+1) - 1
	p.spread += (deviation*deviation - p.spread) / spreadWindow
}

func (p *latencyProfile) getRequiredWeight() float64 {
	return min(max(weightPerSpread*p.spread, minBucketWeight), maxBucketWeight)
}

func (p *latencyProfile) decay() {
	for i := range p.buckets {
		p.buckets[i].weight = max(p.buckets[i].weight*bucketDecay, min(p.buckets[i].weight, p.getRequiredWeight()))
	}
}

// estimateParallelism returns the number of calls that the server runs at once, given its throughput in calls per
// nanosecond at concurrency. It searches downward, because the buckets near concurrency are the most recent.
func (p *latencyProfile) estimateParallelism(throughput float64, concurrency int64) float64 {
	top := p.getIndex(concurrency)
	index := top
	for index > 0 && throughput*p.buckets[index].latency <= headroomRatio*p.buckets[index].concurrency {
		index--
	}
	// Noise can stop the search early, in which case the latency still falls toward lower buckets.
	minLatency := p.buckets[index].latency / staleRatio
	for index > 0 && p.buckets[index-1].latency > minLatency && p.buckets[index-1].latency < flatRatio*p.buckets[index].latency {
		index--
	}
	// Neighboring buckets whose calls did not wait either reduce the noise.
	unqueued := p.buckets[index]
	for i := index - 1; i >= 0 && unqueued.weight < p.getRequiredWeight() && p.buckets[i].latency > minLatency; i-- {
		unqueued.merge(p.buckets[i])
	}
	for i := index + 1; i <= top && (unqueued.weight == 0 || math.Ldexp(flatRatio, i) <= throughput*unqueued.latency); i++ {
		unqueued.merge(p.buckets[i])
	}
	return throughput * unqueued.latency
}
