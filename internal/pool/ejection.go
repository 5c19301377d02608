package pool

import (
	"math"
	"slices"
	"time"

	"github.com/usherlb/usher/internal/backoff"
)

const (
	// ejectionThreshold is the number of consecutive failures at which an endpoint is tested by isOutlier.
	ejectionThreshold = 5
	// significanceLevel is the probability of those failures, at the other endpoints' error rate, below which the
	// endpoint is an outlier. A request that fails on every endpoint therefore ejects none.
	significanceLevel = 1e-4
)

var ejectionBackoff = backoff.Policy{Initial: time.Second, Max: 8 * time.Second}

// ejection excludes a failing endpoint from picks, for a duration that follows ejectionBackoff.
type ejection struct {
	isEjected bool
	until     int64
	duration  time.Duration
}

func (p *Pool) reconcileEjections(now int64) {
	for _, ep := range p.endpoints {
		e := &ep.ejection
		switch {
		case e.isEjected && now >= e.until:
			e.isEjected = false
			ep.consecutiveFailures.Store(ejectionThreshold - 1) // One more failure ejects it again.
		case !e.isEjected && ep.consecutiveFailures.Load() >= ejectionThreshold && p.isOutlier(ep):
			if now-e.until > int64(ejectionBackoff.Max) || e.duration == 0 {
				e.duration = ejectionBackoff.Initial
				p.cfg.Logger.Warn("ejecting an instance whose calls fail", "service", p.cfg.Service, "address", ep.key.address)
			} else {
				e.duration = ejectionBackoff.Next(e.duration)
			}
			e.isEjected, e.until = true, now+int64(e.duration)
		}
		ep.emitEvent()
		if e.isEjected {
			p.scheduleReconcile(e.until)
		}
	}
}

// isOutlier reports whether the consecutive failures of ep are improbable at the lower-quartile error rate of the
// other available endpoints.
func (p *Pool) isOutlier(ep *Endpoint) bool {
	var rates []float32
	for _, other := range p.endpoints {
		if other != ep && other.isUsable() && !other.ejection.isEjected {
			rates = append(rates, other.errorRate.load())
		}
	}
	slices.Sort(rates)
	return len(rates) > 0 && math.Pow(float64(rates[len(rates)/4]), float64(ep.consecutiveFailures.Load())) < significanceLevel
}
