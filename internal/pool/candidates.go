package pool

import (
	"errors"
	"iter"
	"slices"
	"time"
)

// ErrAtCapacity means that PickInfo.Limiter admitted the call to none of its candidates.
var ErrAtCapacity = errors.New("every instance is at its request limit")

// Limiter bounds the calls in flight on each endpoint.
type Limiter interface {
	// Acquire reserves capacity for the call on selected, which is the policy's choice, or else on
	// one of candidates. It returns that endpoint, or nil. It must not block or use the pool.
	Acquire(selected *Endpoint, candidates Candidates) *Endpoint
}

// Candidates is the set of endpoints that may serve a call. It is comparable, and valid until the next picker update.
type Candidates struct {
	// pinned is the only candidate if target is nil.
	pinned   *Endpoint
	target   *weightedTarget
	excluded *Endpoint
}

// All yields the candidates, with those of the local zone first.
func (c Candidates) All() iter.Seq[*Endpoint] {
	return func(yield func(*Endpoint) bool) {
		if c.target == nil {
			yield(c.pinned)
			return
		}
		for _, set := range [...]*endpointSet{c.target.localZone, c.target.remoteZone} {
			if set == nil {
				continue
			}
			for _, ep := range set.endpoints {
				if ep != c.excluded && !yield(ep) {
					return
				}
			}
		}
	}
}

// Contains reports whether ep is a candidate.
func (c Candidates) Contains(ep *Endpoint) bool {
	for candidate := range c.All() {
		if candidate == ep {
			return true
		}
	}
	return false
}

// startAdmittedCall is startCall on the endpoint that info.Limiter admits the call to. target is nil
// if only selected may serve the call.
func (p *Pool) startAdmittedCall(selected *Endpoint, target *weightedTarget, now int64, info *PickInfo) (PickResult, error) {
	if info.Limiter != nil {
		candidates := Candidates{pinned: selected}
		if target != nil && selected != info.Excluded {
			candidates = Candidates{target: target, excluded: info.Excluded}
		}
		selected = info.Limiter.Acquire(selected, candidates)
		if selected == nil {
			return PickResult{}, ErrAtCapacity
		}
	}
	return p.startCall(selected, now, info.Streamed), nil
}

// avoidEndpoints returns selected unless that is in avoided. It then returns the least loaded
// endpoint of target that is neither in avoided nor excluded, if there is one.
func (target *weightedTarget) avoidEndpoints(selected, excluded *Endpoint, avoided []*Endpoint, now int64) *Endpoint {
	if !slices.Contains(avoided, selected) {
		return selected
	}
	best := selected
	for ep := range (Candidates{target: target, excluded: excluded}).All() {
		if !slices.Contains(avoided, ep) && (best == selected || ep.weightedLoad(now) < best.weightedLoad(now)) {
			best = ep
		}
	}
	return best
}

// Elapsed returns the time since the pick.
func (result PickResult) Elapsed() time.Duration {
	return time.Duration(result.Endpoint.pool.now() - result.start)
}
