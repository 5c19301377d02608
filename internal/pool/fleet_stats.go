package pool

import (
	"math"
	"time"
)

const (
	// reportHalfLife is the age, in typical latencies, at which half of a report's random variation is discounted.
	reportHalfLife = 4
	// latencyVariation is the random variation of a reported latency, relative to the typical latency.
	latencyVariation = 0.4
)

// fleetStats holds the averages over all of a pool's endpoints, and the probe budget that they feed. Calls that are
// too fast to probe update only typicalLatency.
type fleetStats struct {
	// typicalLatency is the latency that the service's servers report on responses.
	typicalLatency atomicFloat32
	// typicalLoad is the mean number of other clients' calls in a load report.
	typicalLoad atomicFloat32
	budget      probeBudget
}

func (s *fleetStats) recordTypicalLatency(latency time.Duration) {
	// Small changes are skipped, because each store invalidates the cache line on every core.
	old, reported := s.typicalLatency.load(), float32(latency)
	switch {
	case old == 0:
		s.typicalLatency.store(reported)
		s.budget.credit.store(initialProbeCredit)
	case reported > 0 && (reported > 1.2*old+latencyNoise/4 || reported < old/1.2-latencyNoise/4):
		s.typicalLatency.store(old + (reported-old)/8)
	}
}

// recordLoad records a load report with latency and with remoteInFlight calls of other clients.
func (s *fleetStats) recordLoad(remoteInFlight, latency float32) {
	typicalLatency := s.typicalLatency.load()
	if typicalLatency < minProbedLatency {
		return
	}
	s.budget.recordReportedLatency(latency, typicalLatency)
	mean := s.typicalLoad.load()
	if mean == 0 {
		mean = remoteInFlight
	}
	// Samples are clipped, so that the backlog of one server does not distort the mean.
	s.typicalLoad.store(mean + (min(remoteInFlight, 2*mean+2)-mean)/16)
}

// recordCallDuration records the duration of a call that is not a stream.
func (s *fleetStats) recordCallDuration(duration float32) {
	if typicalLatency := s.typicalLatency.load(); typicalLatency >= minProbedLatency {
		s.budget.recordCallDuration(duration, typicalLatency)
	}
}

// discountStaleReports moves the load and latency of each candidate toward the fleet's as its report ages, by at most
// their random variation, and recomputes base. A queue changes within a few service times, so a server that was
// slightly busier than the others is as likely to be less busy by now, and avoiding it makes the load oscillate.
func (s *fleetStats) discountStaleReports(sample []candidate, base *baseline, now int64) {
	typicalLatency, typicalLoad := s.typicalLatency.load(), s.typicalLoad.load()
	loadVariation := 1 + 2*float32(math.Sqrt(float64(typicalLoad)))
	base.latency, base.minRemoteInFlight, base.totalRemoteInFlight = unknownLatency, math.MaxFloat32, 0
	for i := range sample {
		c := &sample[i]
		latency := c.endpoint.latency.load()
		if c.hasReport {
			age := float32(now-c.endpoint.reportedAt.Load()) / (reportHalfLife * typicalLatency)
			discount := age * age / (1 + age*age)

			deviation := c.endpoint.remoteInFlight.load() - typicalLoad
			noise := clampMagnitude(deviation, loadVariation)
			c.remoteInFlight = typicalLoad + noise*(1-discount) + (deviation-noise)*c.decay
			base.minRemoteInFlight = min(base.minRemoteInFlight, c.remoteInFlight)
			base.totalRemoteInFlight += c.remoteInFlight

			shift := discount * clampMagnitude(latency-typicalLatency, latencyVariation*typicalLatency)
			c.latency, latency = max(c.latency-shift, 0), latency-shift
		}
		if c.endpoint.latency.load() > 0 {
			base.latency = min(base.latency, max(latency, c.latency))
		}
	}
}

func clampMagnitude(v, limit float32) float32 { return max(min(v, limit), -limit) }
