package registry

import (
	"math/rand/v2"
	"time"
)

const (
	counterInterval = time.Second
	counterJitter   = counterInterval / 4
	// deadbandFraction is the relative change above which a counter is published immediately.
	deadbandFraction = 0.2
	// stableSampleCount is the number of equal samples after which a smaller change is published.
	stableSampleCount = 3
)

// runCounterLoop writes changed counters to the existing znode until the registration closes.
func (r *Registration) runCounterLoop() {
	defer close(r.countersDone)
	var loads, connections deadbandFilter
	for {
		select {
		case <-r.closing:
			return
		case <-time.After(counterInterval + rand.N(counterJitter)):
		}
		var load, connectionCount *int
		if r.counters != nil {
			load, connectionCount = r.readCounters()
		}
		r.mu.Lock()
		if r.counters == nil {
			load, connectionCount = r.desired.Load, r.desired.Connections
		}
		isLoadChanged := loads.addSample(r.published.Load, load)
		areConnectionsChanged := connections.addSample(r.published.Connections, connectionCount)
		if (isLoadChanged || areConnectionsChanged) && !r.published.Leaving && r.node != nil {
			r.published.Load, r.published.Connections = load, connectionCount
			r.node.Set(encodeInstance(r.published))
		}
		r.mu.Unlock()
	}
}

func (r *Registration) readCounters() (load, connections *int) {
	l, c := r.counters()
	return new(min(max(l, 0), maxCounter)), new(min(max(c, 0), maxCounter))
}

// deadbandFilter suppresses small changes of one counter.
type deadbandFilter struct{ lastSample, repeatCount int }

// addSample records sample and reports whether it should replace published.
func (t *deadbandFilter) addSample(published, sample *int) bool {
	if published == nil || sample == nil {
		return published != sample
	}
	if *sample != t.lastSample {
		*t = deadbandFilter{lastSample: *sample}
	}
	t.repeatCount = min(t.repeatCount+1, stableSampleCount)
	low, high := min(*published, *sample), max(*published, *sample)
	return low != high && (float64(high-low) > deadbandFraction*float64(high) || t.repeatCount == stableSampleCount)
}
