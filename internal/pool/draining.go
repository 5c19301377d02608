package pool

import (
	"slices"
	"time"
)

// drainingCheckInterval is how often removed endpoints are checked for calls in flight. Each is retained for at
// least that long, because a pick can race with its removal.
const drainingCheckInterval = int64(time.Second)

// drainingEndpoint is a removed endpoint that may still have calls in flight.
type drainingEndpoint struct {
	*Endpoint
	removedAt int64
}

// reconcileDraining releases the removed endpoints whose calls have ended.
func (p *Pool) reconcileDraining(now int64) {
	p.draining = slices.DeleteFunc(p.draining, func(ep drainingEndpoint) bool {
		return ep.inFlight.Load() == 0 && now-ep.removedAt >= drainingCheckInterval
	})
	if len(p.draining) > 0 {
		p.scheduleReconcile(now + drainingCheckInterval)
	}
}

// groupEndpointsByKey returns the current endpoints, each followed by the removed endpoints of the same key that
// have calls in flight. The caller holds p.mu.
func (p *Pool) groupEndpointsByKey() map[endpointKey][]*Endpoint {
	byKey := make(map[endpointKey][]*Endpoint, len(p.endpoints))
	for k, ep := range p.endpoints {
		byKey[k] = []*Endpoint{ep}
	}
	for _, ep := range p.draining {
		if ep.inFlight.Load() > 0 {
			byKey[ep.key] = append(byKey[ep.key], ep.Endpoint)
		}
	}
	return byKey
}
