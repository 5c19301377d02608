package hedge

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	windowSize     = 256
	minSampleCount = 16
	// The delays are recomputed after this many samples: often while the window fills, and then seldom.
	initialUpdateInterval = 8
	updateInterval        = 64

	probePercentile = 90
	// hedgePercentile is high because many late calls are just expensive, and their hedges add the most load. Most
	// of hedgePercent is left for calls whose endpoint is paused or slow.
	hedgePercentile = 99
	// minHedgeDelay is about the resolution of timers and of scheduling.
	minHedgeDelay = time.Millisecond
)

// delays are measured from the start of a call.
type delays struct{ probe, hedge time.Duration }

// estimator derives the delays from the latest windowSize latencies. The window counts calls, not time, so that a
// client with little traffic keeps its estimate.
type estimator struct {
	delays atomic.Pointer[delays] // nil below minSampleCount

	mu          sync.Mutex
	samples     [windowSize]time.Duration
	sampleCount uint64
}

func (e *estimator) record(latency time.Duration) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.samples[e.sampleCount%windowSize] = latency
	e.sampleCount++
	interval := uint64(updateInterval)
	if e.sampleCount < windowSize {
		interval = initialUpdateInterval
	}
	if e.sampleCount >= minSampleCount && e.sampleCount%interval == 0 {
		window := e.samples
		e.delays.Store(computeDelays(window[:min(e.sampleCount, windowSize)]))
	}
}

// computeDelays sorts samples in place.
func computeDelays(samples []time.Duration) *delays {
	slices.Sort(samples)
	getPercentile := func(percent int) time.Duration { return samples[len(samples)*percent/100] }
	probe := max(getPercentile(probePercentile), minHedgeDelay)
	// The upper bound keeps a few stalls from delaying the hedges that they need. The lower bound avoids hedges that
	// cannot win when latency hardly varies.
	hedge := min(getPercentile(hedgePercentile), 2*probe)
	return &delays{probe: probe, hedge: max(hedge, probe, getPercentile(50)*3/2)}
}
