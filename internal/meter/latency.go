package meter

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// latencyClip caps a sample at a multiple of the mean, so that one pause does not distort the mean.
	latencyClip = 3

	// The first coldCallCount samples are discarded if the next is coldFactor times faster than their mean.
	coldCallCount = 3
	coldFactor    = 8

	// Samples are grouped into blocks. A duration that was reached in at least minRecurrence of the last blockCount
	// blocks is part of the workload rather than a pause, and is not clipped.
	blockCount    = 8
	blockSize     = 64
	minRecurrence = 3

	// The mean covers callsPerSpread calls per unit of spread, which keeps its relative error near 10%, but at least
	// minWindow and at most maxWindow calls.
	callsPerSpread = 64
	maxWindow      = 1024
	spreadWindow   = 256
)

// latencyEstimator is a moving mean of call durations. With uniform calls it follows a change within a few dozen.
// With a mix of fast and slow calls its window grows, because a short window would reflect only the latest kind.
type latencyEstimator struct {
	published atomic.Int64 // nanoseconds; 0 until the first sample

	mu          sync.Mutex // guards the fields below
	sampleCount float64    // so far, up to maxWindow
	mean        float64
	last        float64
	// spread is the variance divided by the squared mean. It is computed from the differences between successive
	// samples, so that a shift of the mean does not count as variance.
	spread float64

	peaks            [blockCount]float64 // each block's longest sample, the current block first
	blockSampleCount int                 // samples in the current block
	ceiling          float64             // the longest duration that recurs
}

func (l *latencyEstimator) getMean() time.Duration { return time.Duration(l.published.Load()) }

// record adds the duration of a call that began after the server had been idle for idleTime.
func (l *latencyEstimator) record(duration, idleTime time.Duration) {
	isLocked := l.mu.TryLock()
	if !isLocked {
		return // Under contention there are enough other samples.
	}
	defer l.mu.Unlock()

	sample := float64(max(duration, time.Microsecond)) // a coarse clock can read zero
	// First calls are often slow, as connections open and caches fill.
	if l.sampleCount <= coldCallCount && sample*coldFactor < l.mean {
		l.sampleCount = 0
	}
	if l.sampleCount == 0 {
		l.mean, l.last = sample, sample
	}
	l.sampleCount = min(l.sampleCount+1, maxWindow)
	l.trackPeaks(sample)
	sample = min(sample, max(latencyClip*l.mean, l.ceiling))

	step := (sample - l.last) / l.mean
	l.last = sample
	l.spread += (step*step/2 - l.spread) / spreadWindow
	l.spread = min(l.spread, maxWindow/callsPerSpread)

	// The first samples have equal weights, so that the very first does not dominate.
	alpha := 1 / min(l.sampleCount, max(minWindow, callsPerSpread*l.spread))
	// Only a decrease gets extra weight after idle time, and only if it exceeds the usual spread.
	if sample*(1+2*l.spread) < l.mean/2 {
		alpha = max(alpha, min(float64(idleTime)/(latencyDecayFactor*l.mean), 0.5))
	}
	l.mean += (sample - l.mean) * alpha
	l.published.Store(int64(l.mean))
}

func (l *latencyEstimator) trackPeaks(sample float64) {
	l.peaks[0] = max(l.peaks[0], sample)
	l.blockSampleCount++
	// The first blocks are short, so that a new server's ceiling converges quickly.
	if l.blockSampleCount < min(int(l.sampleCount)/blockCount, blockSize) {
		return
	}
	sorted := l.peaks
	slices.Sort(sorted[:])
	l.ceiling = sorted[blockCount-minRecurrence]
	copy(l.peaks[1:], l.peaks[:])
	l.peaks[0], l.blockSampleCount = 0, 0
}
