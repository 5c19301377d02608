package pool

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/usherlb/usher/internal/latency"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/stats"
)

// EndpointStatus is the state of an instance, with the reason why it is or is not picked.
type EndpointStatus struct {
	// Endpoint has stats.StateDrained or stats.StateUnused if the instance is registered but not dialled. Its counters
	// are then zero, once the last call in flight has ended.
	stats.Endpoint
	// Instance is shared with the view, and must not be changed.
	Instance *registry.Instance
	// Reason is a sentence for an operator.
	Reason string
	// Degraded is true if the instance is ready but unresponsive, or has a much higher error rate or latency than the
	// others. Reason names the cause.
	Degraded bool
	// Weight is the effective weight, without slow start.
	Weight int
	// Load is the number of calls in flight from all clients, from the last load report or else the znode; nil if unknown.
	Load *int
	// ErrorRate is the recent fraction of failures.
	ErrorRate float64
	// ReportAge is the time since the instance last reported its load, or 0 if it never has.
	ReportAge time.Duration
}

// EndpointStatuses returns the status of every registered, stale and draining instance, sorted by address.
func (p *Pool) EndpointStatuses() (all []EndpointStatus) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.view == nil {
		return nil
	}
	now := p.now()
	best := baseline{latency: unknownLatency, errorRate: 1}
	for _, ep := range p.endpoints {
		if latency := ep.latency.load(); latency > 0 && ep.isUsable() {
			best.latency = min(best.latency, latency)
		}
		best.errorRate = min(best.errorRate, ep.errorRate.load())
	}
	byKey := p.groupEndpointsByKey()
	for inst := range p.allInstances {
		status := p.newEndpointStatus(inst, byKey[newEndpointKey(inst)], now)
		delete(byKey, newEndpointKey(inst))
		if ep := p.endpoints[newEndpointKey(inst)]; ep != nil {
			status.ErrorRate = float64(ep.errorRate.load())
			status.Reason = ep.describeState(status.State, now)
			if status.Reason == "" {
				status.Reason, status.Degraded = ep.describeCost(inst, &best, now)
			}
		} else {
			status.State, status.Reason = p.describeUndialled(inst)
		}
		all = append(all, status)
	}
	for _, endpoints := range byKey {
		status := p.newEndpointStatus(endpoints[0].instance, endpoints, now)
		status.Weight, status.Load = 0, nil
		status.State, status.Reason = stats.StateDraining, "It is not registered any more, and its remaining calls are finishing."
		all = append(all, status)
	}
	slices.SortFunc(all, func(a, b EndpointStatus) int { return newEndpointKey(a.Instance).compare(newEndpointKey(b.Instance)) })
	return all
}

// newEndpointStatus returns the counters of inst, given its current and draining endpoints.
func (p *Pool) newEndpointStatus(inst *registry.Instance, endpoints []*Endpoint, now int64) EndpointStatus {
	status := EndpointStatus{Instance: inst, Weight: int(p.effectiveWeight(inst)), Load: inst.Load}
	status.Address, status.Protocol = inst.Address, inst.Protocol
	if len(endpoints) == 0 {
		return status
	}
	status.Endpoint = sumStats(endpoints, now)
	if reportedAt := endpoints[0].reportedAt.Load(); reportedAt != 0 {
		status.ReportAge = time.Duration(now-reportedAt) + 1
		if now-reportedAt < reportTTL {
			status.Load = new(status.InFlight + int(endpoints[0].remoteInFlight.load()))
		}
	}
	return status
}

const staleReason = "Its znode vanished without deregistration. It is retained for a minute, and called while most instances are missing."

func (p *Pool) describeUndialled(inst *registry.Instance) (state, reason string) {
	switch unsupportedErr := p.checkSupported(inst); {
	case unsupportedErr != nil:
		return stats.StateUnused, fmt.Sprintf("It cannot be called: %v.", unsupportedErr)
	case slices.Contains(p.view.Settings.Drained, inst.Address):
		return stats.StateDrained, "An operator drained it."
	case p.effectiveWeight(inst) == 0:
		return stats.StateDrained, "Its weight is 0."
	case p.staleEndpoints[inst.Address] != nil:
		return stats.StateReserve, staleReason
	case !slices.ContainsFunc(p.groups, func(g *EndpointGroup) bool { return g.accept(inst) }):
		return stats.StateUnused, "Nothing that it serves has been called lately."
	}
	return stats.StateUnused, fmt.Sprintf("It is outside this client's subset of %d.", p.subset.size)
}

func roundDuration[T int64 | float32](nanoseconds T) time.Duration {
	d := time.Duration(nanoseconds)
	if d >= time.Second {
		return d.Round(time.Second)
	}
	return d.Round(100 * time.Microsecond)
}

func (ep *Endpoint) describeState(state string, now int64) string {
	switch state {
	case stats.StateDown:
		return fmt.Sprintf("It cannot be reached: %v.", ep.getDownCause())
	case stats.StateUnhealthy:
		return "Its gRPC health status is NOT_SERVING."
	case stats.StateConnecting:
		return "It is being dialled."
	case stats.StateEjected:
		return fmt.Sprintf("Its calls kept failing. It is tried again in %v.", roundDuration(max(ep.ejection.until-now, 0)))
	case stats.StateReserve:
		return staleReason
	case stats.StateWarming:
		return fmt.Sprintf("It is new, and at %.0f%% of its weight.", 100*ep.weight.load()/ep.configuredWeight.load())
	}
	return ""
}

// An endpoint is degraded if its latency exceeds degradedLatencyFactor times the lowest, plus degradedLatencyMargin.
const (
	degradedLatencyFactor = 3
	degradedLatencyMargin = float32(5 * time.Millisecond)
)

// weightTolerance is the relative distance from the mean weight within which a reason omits the weight.
const weightTolerance = 0.05

// describeWeight returns a phrase that compares the endpoint's weight with the mean, or "" within weightTolerance.
func (ep *Endpoint) describeWeight(inst *registry.Instance) string {
	ratio := ep.configuredWeight.load()
	if ratio >= 1-weightTolerance && ratio <= 1+weightTolerance {
		return ""
	}
	weight := ep.pool.effectiveWeight(inst)
	return fmt.Sprintf("its weight of %.0f (the mean is %.0f)", weight, weight/ratio)
}

// getMeasuredLatency returns the mean duration of the endpoint's recent calls, or 0.
func (ep *Endpoint) getMeasuredLatency(now int64) float32 {
	return float32(latency.Summarize(time.Duration(now), &ep.durations).Mean)
}

// describeCost returns the main difference in cost between a ready endpoint and best, and whether it is degraded.
func (ep *Endpoint) describeCost(inst *registry.Instance, best *baseline, now int64) (reason string, isDegraded bool) {
	p := ep.pool
	settings := &p.view.Settings
	isRemoteZone := p.isRemoteZone(inst)
	latency, latencyThreshold := ep.latency.load(), best.latencyThreshold()

	// As in a pick, penalties decay while the endpoint is idle.
	idle := float32(now - ep.usedAt.Load())
	errorRate := ep.errorRate.load() * decayFactor(idle, errorDecayPeriod)
	isResponseExpected := ep.inFlight.Load() > 0 || ep.probeSentAt.Load() != 0 || idle < errorDecayPeriod

	weightClause := ep.describeWeight(inst)
	var effect, symptom string
	switch unansweredSince := ep.unansweredSince.Load(); {
	case unansweredSince != 0 && (ep.responsiveness == unresponsive || isResponseExpected && float32(now-unansweredSince) > max(10*latency, float32(time.Second))):
		effect, symptom, isDegraded = "It is avoided", fmt.Sprintf("it has answered nothing for %v", roundDuration(now-unansweredSince)), true
	case errorRate > best.errorRate+2*errorNoise:
		effect, symptom, isDegraded = "It is avoided", fmt.Sprintf("%.0f%% of its recent calls failed", 100*ep.errorRate.load()), true
	case latency > latencyThreshold*latencySpread && idle < maxLatencyDecayPeriod:
		latency = max(latency, ep.getMeasuredLatency(now))
		effect, symptom = "It gets fewer calls", fmt.Sprintf("it takes %v where the fastest takes %v", roundDuration(latency), roundDuration(best.latency))
		if weightClause != "" {
			effect = "It gets fewer calls than " + weightClause + " would give it"
		}
		if ep.configuredWeight.load() > 1+weightTolerance {
			effect = "It is favoured by " + weightClause + ", which offsets its latency"
		}
		isDegraded = !isRemoteZone && latency > best.latency*degradedLatencyFactor+degradedLatencyMargin // another zone is expected to be slower
	}

	switch targetIndex, percent := settings.SplitTargetIndex(inst); {
	case percent == 0:
		return "It is in a share of the split that gets 0% of the calls.", false
	case targetIndex < len(settings.Split):
		reason = fmt.Sprintf("It is in a share of the split that gets %g%% of the calls", percent)
	case isRemoteZone && settings.Policy != registry.PolicyHash:
		reason = fmt.Sprintf("It is outside zone %q, and gets the calls that spill over", p.cfg.Zone)
	case cmp.Or(settings.Policy, registry.PolicyLeastLoaded) != registry.PolicyLeastLoaded:
		reason = fmt.Sprintf("It is picked by the %s policy", settings.Policy)
	case symptom != "":
		return effect + ": " + symptom + ".", isDegraded
	default:
		reason = "It gets calls whenever it is among the least loaded"
	}
	if weightClause != "" {
		reason += ", in proportion to " + weightClause
	}
	if isDegraded {
		reason += ", but " + symptom
	}
	return reason + ".", isDegraded
}
