package pool

import (
	"math"
	"slices"
	"time"
)

const (
	// sampleSize is the number of endpoints that one pick compares.
	sampleSize = 6

	// Differences below these are noise. Acting on them would send every call
	// of a lightly loaded client to one of several equal servers.
	latencyNoise  = float32(500 * time.Microsecond)
	latencySpread = 1.25
	errorNoise    = 0.05
	counterNoise  = 4

	// reportTTL is how long a load report takes precedence over the znode's counter.
	reportTTL = int64(2 * time.Second)

	// Cost multipliers for an endpoint that the call's probe batch did not refresh, and for one whose probe has timed out.
	unprobedPenalty     = 2
	probeTimeoutPenalty = 16
	// nextProbePenalty applies to every unprobed endpoint, and unprobedPenalty in addition after the last round.
	nextProbePenalty = 1.3
	// shedPenalty is the cost multiplier for an endpoint that has just shed a call.
	shedPenalty = 8

	unknownLatency = math.MaxFloat32 / 2
)

// leastLoaded picks the endpoint with the lowest cost in a random sample, where
//
//	cost = max(latency, unanswered duration)³ × (calls + 1) / (1 − error rate)⁴ / weight
//
// If that endpoint's load report is stale and calls are slow enough, it first probes
// that endpoint, as far as the probeBudget allows.
type leastLoaded struct{}

// candidate is a snapshot of a sampled endpoint's loadStats.
type candidate struct {
	endpoint       *Endpoint
	weight         float32
	localInFlight  float32 // this pool's calls
	remoteInFlight float32 // other clients' calls
	latency        float32
	errorRate      float32
	costFactor     float32
	decay          float32 // of its penalties while it is idle
	cost           float32
	hasReport      bool
}

// baseline holds the best values in a sample, with which its endpoints are compared.
type baseline struct {
	latency, errorRate                                  float32
	minRemoteInFlight, totalRemoteInFlight, reportCount float32 // over the candidates with a report
}

// latencyThreshold returns the highest latency that counts as equal to the lowest.
func (b *baseline) latencyThreshold() float32 { return b.latency*latencySpread + latencyNoise }

func (leastLoaded) pick(set *endpointSet, req pickRequest) (*Endpoint, *probeBatch) {
	var endpoints [sampleSize]*Endpoint
	var buffer [sampleSize]candidate
	picked := endpoints[:0]
	if req.batch != nil {
		picked = append(picked, req.batch.targets...)
	}
	picked = set.appendSample(picked, &req)
	sample := buffer[:len(picked)]

	base := baseline{latency: unknownLatency, errorRate: 1, minRemoteInFlight: math.MaxFloat32}
	for i, ep := range picked {
		sample[i].readStats(ep, req.now, &base)
	}
	pr := &picked[0].pool.prober
	hasSlowCalls := pr.typicalLatency.load() >= minProbedLatency
	if hasSlowCalls {
		pr.discountStaleReports(sample, &base, req.now)
	}
	if int(base.reportCount) < len(sample) {
		applyZnodeCounters(sample, &base)
	}
	var total, maxWeight float32
	for i := range sample {
		total += sample[i].weight
		maxWeight = atLeast(maxWeight, sample[i].weight)
	}

	// One endpoint is drawn by weight, and is picked unless another has a lower cost. Equal endpoints therefore share
	// calls by weight, even sequential calls. After a probe batch, the batch's first target replaces the draw.
	drawn := 0
	if req.batch != nil {
		penalizeUnprobed(sample, req.batch, pr.typicalLoad.load())
	} else {
		for remaining := req.random.nextFraction() * total; drawn < len(sample)-1; drawn++ {
			remaining -= sample[drawn].weight
			if remaining < 0 {
				break
			}
		}
	}
	best := &sample[drawn]
	if !best.hasReport {
		best.remoteInFlight = atMost(best.remoteInFlight, base.minRemoteInFlight) // Otherwise the lowest report would always win.
	}
	// The draw already accounts for the endpoint's weight, so the new call is charged at the maximum weight.
	latencyThreshold := base.latencyThreshold()
	lowest := best.penalty(latencyThreshold, base.errorRate) * ((best.localInFlight+best.remoteInFlight)/best.weight + 1/maxWeight)
	for i := range sample {
		c := &sample[i]
		// The random surcharge resolves ties in favor of the drawn endpoint, and other ties uniformly.
		surcharge := 1.001 + req.random.nextFraction()/64
		c.cost = c.penalty(latencyThreshold, base.errorRate) * (c.localInFlight + c.remoteInFlight + 1) * surcharge / c.weight
		if c.cost < lowest {
			best, lowest = c, c.cost
		}
	}
	if !hasSlowCalls {
		return best.endpoint, nil
	}
	if req.mayProbe {
		// One random candidate per pick bounds these probes in a client that has few calls.
		c := &sample[req.random.nextIndex(len(sample))]
		if c.penalty(latencyThreshold, base.errorRate) > avoidedPenalty {
			c.endpoint.checkRecovery(req.now)
		}
	}
	return best.endpoint, pr.planProbe(best.endpoint, &req)
}

// readStats fills c from ep, and updates base. Penalties decay while an endpoint is idle, so that it is eventually
// picked again.
func (c *candidate) readStats(ep *Endpoint, now int64, base *baseline) {
	usedAt := ep.usedAt.Load()
	idle := atLeast(float32(now-usedAt), 0)
	c.endpoint, c.costFactor = ep, 1
	c.weight = atLeast(ep.weight.load(), 1e-20)
	c.localInFlight = float32(ep.inFlight.Load())

	latency := ep.latency.load()
	decay := decayFactor(idle, latencyDecayPeriod(latency))
	c.latency, c.decay = latency*decay, decay
	if since := ep.unansweredSince.Load(); since != 0 && float32(now-since) > c.latency {
		c.latency = atLeast(c.latency, ep.unansweredDuration(now, since, usedAt))
	}
	if ep.probeSentAt.Load() != 0 && ep.isProbeOverdue(now) {
		c.costFactor = probeTimeoutPenalty
	}
	if now < ep.shedUntil.Load() {
		c.costFactor *= shedPenalty
	}
	if latency > 0 {
		base.latency = atMost(base.latency, atLeast(latency, c.latency))
	}

	c.errorRate = ep.errorRate.load()
	base.errorRate = atMost(base.errorRate, c.errorRate)
	if c.errorRate > 0 {
		c.errorRate *= decayFactor(idle, errorDecayPeriod)
	}

	if at := ep.reportedAt.Load(); at != 0 && now-at < reportTTL {
		c.hasReport, c.remoteInFlight = true, float32(int32(ep.remoteInFlight.load()*decay+0.5))
		base.minRemoteInFlight = atMost(base.minRemoteInFlight, c.remoteInFlight)
		base.totalRemoteInFlight += c.remoteInFlight
		base.reportCount++
	}
}

// decayFactor falls linearly from 1 to 0 as idle approaches period.
func decayFactor(idle, period float32) float32 { return atLeast(1-idle/period, 0) }

// applyZnodeCounters estimates the load of candidates without a recent report from their znodes' counters.
func applyZnodeCounters(sample []candidate, base *baseline) {
	lowest := float32(math.MaxFloat32)
	for i := range sample {
		if c := &sample[i]; c.hasReport {
			lowest = atMost(lowest, (c.localInFlight+c.remoteInFlight)/c.weight)
		} else {
			lowest = atMost(lowest, c.endpoint.loadCounter.load())
		}
	}
	for i := range sample {
		if c := &sample[i]; !c.hasReport {
			counter := c.endpoint.loadCounter.load()
			if base.reportCount > 0 {
				// Endpoints with a report are charged for other clients' calls, so charge this one their mean.
				c.remoteInFlight = float32(int32(base.totalRemoteInFlight / base.reportCount))
			}
			if counter > lowest {
				c.weight *= counterWeightFactor(counter, lowest)
			}
		}
	}
}

// counterWeightFactor returns the multiplier for the weight of an endpoint whose znode counter is above lowest.
//
// Every client reads the same counter, seconds late, so picking the lowest would send all clients to one server.
// The counter changes the probability instead. Up to about six times lowest, the probabilities differ by less than
// the loads, so an imbalance shrinks with each counter update and does not oscillate. Beyond that the factor falls
// steeply, to a floor at which errors and unanswered calls still outweigh any counter.
func counterWeightFactor(counter, lowest float32) float32 {
	excess := atMost((counter-lowest)/(lowest+counterNoise), 64)
	steep := excess * excess / 16
	return 1 / (1 + excess/2 + steep*steep)
}

// penalizeUnprobed prevents a stale report from winning against the replies to batch, unless those are clearly worse.
// Each such win costs another probe or, after the last round, risks a paused server.
func penalizeUnprobed(sample []candidate, batch *probeBatch, typicalLoad float32) {
	penalty := float32(nextProbePenalty)
	if !batch.hasNextRound() {
		penalty *= unprobedPenalty
	}
	for i := range sample {
		c := &sample[i]
		if batch.hasFreshReport(c.endpoint) {
			continue
		}
		if slices.Contains(batch.targets, c.endpoint) {
			c.costFactor = max(c.costFactor, probeTimeoutPenalty)
		}
		c.remoteInFlight, c.costFactor = atLeast(c.remoteInFlight, typicalLoad), c.costFactor*penalty
	}
}

// penalty returns the cost of c relative to an endpoint with latency latencyThreshold and error rate errorRate.
func (c *candidate) penalty(latencyThreshold, errorRate float32) float32 {
	penalty := c.costFactor
	if c.latency > latencyThreshold {
		slowness := c.latency / latencyThreshold
		penalty *= slowness * slowness * slowness
	}
	if excess := c.errorRate - errorRate - errorNoise; excess > 0 {
		successRate := atLeast(1-excess/(1-errorNoise), 0.01)
		penalty /= successRate * successRate * successRate * successRate
	}
	return penalty
}
