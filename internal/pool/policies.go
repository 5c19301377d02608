package pool

import (
	"math"
	"slices"
	"sync/atomic"

	"github.com/usherlb/usher/registry"
)

// policy selects from a set of two or more endpoints, connecting ones included. If it also returns a probe batch,
// the call should wait for those probes first. A nil endpoint means that the call must wait.
type policy interface {
	pick(set *endpointSet, req pickRequest) (*Endpoint, *probeBatch)
}

// pickRequest is a policy's input for one call.
type pickRequest struct {
	now      int64
	excluded *Endpoint
	key      uint64 // 0 if there is none
	random   pickRand
	mayProbe bool
	batch    *probeBatch // the probes that the call waited for
}

func newPolicy(settings *registry.Settings, random func() uint64) policy {
	switch settings.Policy {
	case registry.PolicyRoundRobin:
		p := new(roundRobin)
		p.counter.Store(random() >> 32)
		return p
	case registry.PolicyRandom:
		return weightedRandom{}
	case registry.PolicyLeastConnections:
		return leastConnections{}
	case registry.PolicyHash:
		return rendezvousHash{loadFactor: float32(settings.HashLoadFactor)}
	}
	return leastLoaded{}
}

// nextEndpoint returns an endpoint other than excluded, if there is one.
func (set *endpointSet) nextEndpoint(excluded *Endpoint) *Endpoint {
	return set.endpoints[(slices.Index(set.endpoints, excluded)+1)%len(set.endpoints)]
}

// maxPasses bounds the search of a policy that skips endpoints of low weight.
const maxPasses = 20

// roundRobin picks endpoints in order. An endpoint below the maximum weight is skipped in some passes.
type roundRobin struct{ counter atomic.Uint64 }

func (p *roundRobin) pick(set *endpointSet, req pickRequest) (*Endpoint, *probeBatch) {
	n := uint64(len(set.endpoints))
	for range maxPasses * n {
		sequence := p.counter.Add(1)
		ep, pass := set.endpoints[sequence%n], float64(sequence/n)
		fraction := float64(ep.weight.load() / set.maxWeight)
		if ep != req.excluded && uint64((pass+1)*fraction) > uint64(pass*fraction) {
			return ep, nil
		}
	}
	return set.nextEndpoint(req.excluded), nil
}

// weightedRandom picks an endpoint with a probability in proportion to its weight.
type weightedRandom struct{}

func (weightedRandom) pick(set *endpointSet, req pickRequest) (*Endpoint, *probeBatch) {
	for range maxPasses * len(set.endpoints) {
		ep := set.endpoints[req.random.nextIndex(len(set.endpoints))]
		if ep == req.excluded {
			continue
		}
		threshold := req.random.nextFraction() * set.maxWeight
		if threshold < ep.weight.load() {
			return ep, nil
		}
	}
	return set.nextEndpoint(req.excluded), nil
}

// leastConnections picks from a sample, with a probability that falls with the znode's connection count.
type leastConnections struct{}

func (leastConnections) pick(set *endpointSet, req pickRequest) (*Endpoint, *probeBatch) {
	var buffer [sampleSize]*Endpoint
	sample := set.appendSample(buffer[:0], &req)
	minConnections := float32(math.MaxFloat32)
	for _, ep := range sample {
		minConnections = atMost(minConnections, ep.connections.load())
	}
	var chosen *Endpoint
	var total float32
	for _, ep := range sample {
		weight := ep.weight.load() * counterWeightFactor(ep.connections.load(), minConnections)
		total += weight
		threshold := req.random.nextFraction() * total
		if threshold <= weight {
			chosen = ep
		}
	}
	return chosen, nil
}

// appendSample fills the capacity of sample with endpoints from a random index, at a random stride so that no
// endpoint is always compared with the same ones.
func (set *endpointSet) appendSample(sample []*Endpoint, req *pickRequest) []*Endpoint {
	n := len(set.endpoints)
	index, stride := 0, 1
	if freeCount := cap(sample) - len(sample); n > freeCount {
		index, stride = req.random.nextIndex(n), 1+req.random.nextIndex(n/freeCount)
	}
	for range min(n, cap(sample)-len(sample)) {
		if ep := set.endpoints[index]; ep != req.excluded {
			sample = append(sample, ep)
		}
		index += stride
		if index >= n {
			index -= n
		}
	}
	return sample
}

// hashSlack is the number of calls that an endpoint may have in flight beyond the load factor's bound.
const hashSlack = 4

// rendezvousHash is weighted rendezvous hashing: each key ranks the endpoints, identically in every client, and
// maps to the first. With a loadFactor it maps to the first that is within the bound.
type rendezvousHash struct{ loadFactor float32 }

func (p rendezvousHash) pick(set *endpointSet, req pickRequest) (*Endpoint, *probeBatch) {
	if req.key == 0 && len(set.endpoints) == 1 {
		return set.endpoints[0], nil
	}
	if req.key == 0 {
		return leastLoaded{}.pick(set, req)
	}
	maxCallsPerWeight := float32(math.Inf(1))
	if p.loadFactor > 0 {
		var calls, weights float32
		for _, ep := range set.endpoints {
			calls += float32(ep.inFlight.Load())
			weights += ep.configuredWeight.load()
		}
		maxCallsPerWeight = p.loadFactor * calls / weights
	}
	best, highest := set.nextEndpoint(req.excluded), math.Inf(-1)
	for _, ep := range set.endpoints {
		if ep == req.excluded || float32(ep.inFlight.Load()) > maxCallsPerWeight*ep.configuredWeight.load()+hashSlack {
			continue
		}
		if score := ep.getHashScore(req.key, highest); score > highest {
			best, highest = ep, score
		}
	}
	for _, ep := range set.connecting {
		if ep != req.excluded && ep.getHashScore(req.key, highest) > highest {
			return nil, nil
		}
	}
	return best, nil
}

// getHashScore returns the endpoint's score for key or, if that is at most floor, possibly floor.
func (ep *Endpoint) getHashScore(key uint64, floor float64) float64 {
	// Slow start is ignored, because it would remap keys repeatedly.
	weight := float64(ep.configuredWeight.load())
	u := (float64(mixHash(key^ep.hash)>>11) + 0.5) / (1 << 53)
	// ln u is below u − 1, so most logarithms need not be computed.
	if u-1 <= floor*weight {
		return floor
	}
	return math.Log(u) / weight
}

// pickRand is a linear congruential generator, seeded once per pick.
type pickRand uint64

func (r *pickRand) next() uint64 {
	*r = *r*6364136223846793005 + 1442695040888963407
	return uint64(*r) >> 32
}

// nextIndex returns a number in [0, n).
func (r *pickRand) nextIndex(n int) int { return int(r.next() * uint64(n) >> 32) }

// nextFraction returns a number in [0, 1).
func (r *pickRand) nextFraction() float32 { return float32(int32(r.next()>>8)) / (1 << 24) }
