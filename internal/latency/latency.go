// Package latency measures recent call durations in a lock-free histogram of under 1 KiB.
package latency

import (
	"math"
	"math/bits"
	"sync/atomic"
	"time"
)

// Interval is the rotation period. A Summary covers the current interval and the previous one.
const Interval = 10 * time.Second

// Buckets are log-linear: four per power of two, in units of 4,096 ns, up to 137 s.
// The last bucket also takes every longer duration.
const (
	unitShift      = 12
	subBucketBits  = 2
	subBucketCount = 1 << subBucketBits
	bucketCount    = 96
)

// Histogram holds the durations of the last 10 to 20 seconds. The zero value is empty.
// It is safe for concurrent use; a sample that races with a rotation may be lost.
//
// Every now argument is the non-negative time since one fixed instant, on a monotonic clock.
type Histogram struct{ windows [2]window }

// window holds the samples of one interval.
type window struct {
	epoch            atomic.Int64 // the interval's number, from 1
	sum              atomic.Int64
	minimum, maximum atomic.Int64 // 0 without samples
	counts           [bucketCount]atomic.Uint32
}

// Summary describes recent samples. It is zero if there are none.
type Summary struct {
	Count uint64
	Mean  time.Duration
	// P50 and P99 are interpolated within a bucket, whose width is at most 25% of its lower bound.
	P50, P99 time.Duration
}

// Record adds the duration of a call that ended at now. It does not allocate.
func (h *Histogram) Record(now, duration time.Duration) {
	epoch := getEpoch(now)
	w := &h.windows[epoch&1]
	if previous := w.epoch.Load(); previous < epoch {
		w.rotate(previous, epoch)
	}
	sample := max(int64(duration), 1)
	if minimum := w.minimum.Load(); minimum == 0 || sample < minimum {
		w.minimum.Store(sample)
	}
	if sample > w.maximum.Load() {
		w.maximum.Store(sample)
	}
	w.sum.Add(sample)
	w.counts[getBucketIndex(sample)].Add(1)
}

// rotate empties w for a new epoch, unless another goroutine does.
func (w *window) rotate(previous, epoch int64) {
	isOwner := w.epoch.CompareAndSwap(previous, epoch)
	if !isOwner {
		return
	}
	w.sum.Store(0)
	w.minimum.Store(0)
	w.maximum.Store(0)
	for i := range w.counts {
		w.counts[i].Store(0)
	}
}

// Summarize merges the recent samples of the histograms.
func Summarize(now time.Duration, histograms ...*Histogram) Summary {
	merged := distribution{minimum: math.MaxInt64}
	for _, h := range histograms {
		for i := range h.windows {
			if w := &h.windows[i]; w.epoch.Load() >= getEpoch(now)-1 {
				merged.add(w)
			}
		}
	}
	if merged.count == 0 {
		return Summary{}
	}
	return Summary{
		Count: merged.count,
		Mean:  time.Duration(merged.sum / int64(merged.count)),
		P50:   merged.getQuantile(0.5),
		P99:   merged.getQuantile(0.99),
	}
}

// distribution is a sum of windows.
type distribution struct {
	count                 uint64
	sum, minimum, maximum int64
	counts                [bucketCount]uint64
}

func (d *distribution) add(w *window) {
	minimum := w.minimum.Load()
	if minimum == 0 {
		return
	}
	d.minimum = min(d.minimum, minimum)
	d.maximum = max(d.maximum, w.maximum.Load())
	d.sum += w.sum.Load()
	for i := range w.counts {
		count := uint64(w.counts[i].Load())
		d.counts[i] += count
		d.count += count
	}
}

func (d *distribution) getQuantile(quantile float64) time.Duration {
	rank := quantile * float64(d.count)
	index := 0
	for index < bucketCount-1 && rank > float64(d.counts[index]) {
		rank -= float64(d.counts[index])
		index++
	}
	lower := max(getLowerBound(index), d.minimum)
	upper := d.maximum
	if index < bucketCount-1 {
		upper = min(upper, getLowerBound(index+1))
	}
	return time.Duration(lower + int64(float64(upper-lower)*rank/float64(max(d.counts[index], 1))))
}

func getEpoch(now time.Duration) int64 { return int64(now/Interval) + 1 }

func getBucketIndex(nanoseconds int64) int {
	units := uint64(nanoseconds) >> unitShift
	shift := max(bits.Len64(units)-subBucketBits-1, 0)
	return min(shift*subBucketCount+int(units>>shift), bucketCount-1)
}

func getLowerBound(index int) int64 {
	shift := max(index/subBucketCount-1, 0)
	return int64(index-shift*subBucketCount) << shift << unitShift
}
