package pool

import (
	"cmp"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/usherlb/usher/registry"
)

const (
	minSubsetSize = 100
	maxSubsetSize = 800
	// The subset doubles when the pool has more than maxCallsPerEndpoint calls in flight per endpoint, so that a few
	// busy gateways do not overload a small part of a large service.
	maxCallsPerEndpoint = 4
	subsetCheckInterval = int64(time.Second)
	subsetShrinkDelay   = int64(5 * time.Minute)
	// replacementDelay batches the replacement of endpoints that fail together.
	replacementDelay = int64(100 * time.Millisecond)
	// connectTimeout is how long an endpoint may be connecting before it is replaced.
	connectTimeout = int64(2 * time.Second)
)

// subset bounds how many endpoints of one split target and zone are dialled.
type subset struct {
	seed uint64
	size int
	// demotionOrder maps each registered address that was demoted to the end of the ranking to its sequence number.
	demotionOrder map[string]int64
	lastDemotion  int64
	isDisabled    bool  // every instance is dialled
	active        bool  // some instances may be omitted
	outdated      bool  // the subset must be selected again
	checkAt       int64 // when to check it next
	neededAt      int64 // when half of size was last insufficient
}

// subsetState is an endpoint's state in the subset. pool.mu guards it.
type subsetState struct {
	failing         bool // it needs a replacement
	wasDemoted      bool // it was demoted for failing, and has not been usable since
	connectingSince int64
}

// updateSubsetState marks the subset as outdated if ep has started or stopped failing.
func (ep *Endpoint) updateSubsetState(now int64) {
	ep.wasDemoted = ep.wasDemoted && !ep.isUsable()
	isConnecting := ep.state == connecting || ep.identity.state == identityPending
	failing := ep.getDownCause() != nil || ep.health.notServing || ep.responsiveness != responsive || isConnecting && now-ep.connectingSince > connectTimeout
	if !ep.active || failing == ep.failing {
		return
	}
	s := &ep.pool.subset
	ep.failing, s.outdated = failing, true
	if failing && !ep.wasDemoted {
		s.checkAt = min(s.checkAt, now+replacementDelay)
	}
}

// sortByRank sorts instances by demotion order, then by a hash of their address and the pool's seed. Each pool
// therefore has a different subset, and a membership change affects only the endpoints concerned.
func (s *subset) sortByRank(instances []*registry.Instance) {
	type scope struct {
		turn int64
		rank uint64
		inst *registry.Instance
	}
	ranking := make([]scope, len(instances))
	for i, inst := range instances {
		ranking[i] = scope{s.demotionOrder[inst.Address], mixHash(xxhash.Sum64String(inst.Address) ^ s.seed), inst}
	}
	slices.SortFunc(ranking, func(a, b scope) int { return cmp.Or(cmp.Compare(a.turn, b.turn), cmp.Compare(a.rank, b.rank)) })
	for i := range ranking {
		instances[i] = ranking[i].inst
	}
}

// selectSubset keeps the highest-ranked instances that are not failing, and at most as many failing ones, to
// detect their recovery. Other failing instances are demoted, so the search cycles through all instances.
// hasUntried is true until it has completed one cycle.
func (p *Pool) selectSubset(instances []*registry.Instance) (kept []*registry.Instance, hasUntried bool) {
	s := &p.subset
	if s.isDisabled || len(instances) <= s.size || p.view.Settings.Policy == registry.PolicyHash {
		s.active = s.active || s.size > minSubsetSize
		return instances, false
	}
	s.active = true
	s.sortByRank(instances)
	var demoted []*registry.Instance
	up := 0
	for _, inst := range instances {
		if up == s.size {
			return kept, s.demotionOrder[inst.Address] == 0
		}
		switch ep := p.endpoints[newEndpointKey(inst)]; {
		case ep == nil || !ep.failing:
			kept, up = append(kept, inst), up+1
		case len(kept)-up < s.size:
			kept = append(kept, inst)
		default:
			s.lastDemotion++
			demoted, s.demotionOrder[inst.Address] = append(demoted, inst), s.lastDemotion
		}
	}
	capacity := min(2*s.size-len(kept), len(demoted))
	s.outdated = s.outdated || up < s.size && capacity < len(demoted)
	return append(kept, demoted[:capacity]...), false
}

func (p *Pool) reconcileSubset(now int64) {
	s := &p.subset
	if !s.active {
		return
	}
	if now >= s.checkAt {
		calls := 0
		for _, ep := range p.endpoints {
			calls += int(ep.inFlight.Load())
		}
		size := s.size
		if calls > maxCallsPerEndpoint*size/4 {
			s.neededAt = now
		}
		if calls > maxCallsPerEndpoint*size {
			size = min(2*size, maxSubsetSize)
		} else if now-s.neededAt > subsetShrinkDelay {
			size = max(size/2, minSubsetSize)
		}
		if size != s.size {
			s.size, s.neededAt, s.outdated = size, now, true
		}
		if s.outdated {
			s.outdated, p.needsRebuild = false, true
			p.triggerReconcile()
		}
		s.checkAt = now + subsetCheckInterval
	}
	p.scheduleReconcile(s.checkAt)
}

// mixHash scrambles x, so that hashes which differ by a common key give unrelated orders.
func mixHash(x uint64) uint64 {
	x = (x ^ x>>32) * 0xd6e8feb86659fd93
	x = (x ^ x>>32) * 0xd6e8feb86659fd93
	return x ^ x>>32
}
