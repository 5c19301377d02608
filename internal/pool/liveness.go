package pool

import (
	"sync/atomic"
	"time"
)

// An unresponsive server keeps its connections open and sends no responses. While calls are unanswered,
// checkLiveness runs every livenessCheckInterval. These values detect a group of such servers within one second of
// the first call to any of them.
const (
	livenessCheckInterval = 100 * time.Millisecond

	// An endpoint is probed when a call is unanswered for minProbeDelay plus four times its latency, at most maxProbeDelay.
	minProbeDelay = int64(50 * time.Millisecond)
	maxProbeDelay = int64(300 * time.Millisecond)
	// Failures are often correlated. When a probe is unanswered for suspectTimeout, up to maxPeerProbes other
	// endpoints are probed. After unresponsiveTimeout the probe counts as lost.
	suspectTimeout      = int64(250 * time.Millisecond)
	maxPeerProbes       = 2 * minSubsetSize
	unresponsiveTimeout = int64(450 * time.Millisecond)

	// timeoutThreshold is the number of consecutive timed-out calls that marks an endpoint unresponsive without probes.
	timeoutThreshold = 2
)

// responsiveness is the failure detector's state for a connected endpoint.
type responsiveness uint8

const (
	responsive   responsiveness = iota
	suspect                     // the subset needs a replacement for it
	unresponsive                // like suspect, and it receives no calls while another endpoint is available
)

// liveness is the failure detector's data for one endpoint.
type liveness struct {
	isHalfOpen atomic.Bool // the endpoint is suspect, and the next call tests it

	// Guarded by pool.mu.
	responsiveness responsiveness
	peersProbedFor int64 // the probeSentAt for which peers were last probed
}

// monitorCall arms the liveness timer for a call that has just begun on ep.
func (p *Pool) monitorCall(ep *Endpoint) {
	if ep.isHalfOpen.Load() {
		isTrialCall := ep.isHalfOpen.Swap(false)
		if isTrialCall {
			p.livenessTimer.Reset(0)
			return
		}
	}
	if !p.livenessTimerArmed.Load() {
		p.armLivenessTimer()
	}
}

func (p *Pool) armLivenessTimer() {
	wasArmed := p.livenessTimerArmed.Swap(true)
	if !wasArmed {
		p.livenessCheckAt.Store(p.now() + int64(livenessCheckInterval))
		p.livenessTimer.Reset(livenessCheckInterval)
	}
}

// checkLiveness probes the endpoints with unanswered calls, and reports whether the responsiveness of any changed.
func (p *Pool) checkLiveness() (changed bool) {
	due := p.livenessCheckAt.Load()
	p.livenessTimerArmed.Store(false)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.prober.mu.Lock()
	defer p.prober.mu.Unlock()
	now, shouldProbePeers := p.now(), false
	if now-due > suspectTimeout {
		p.resumedAt = now
	}
	for _, ep := range p.endpoints {
		if probeSentAt := ep.probeSentAt.Load(); probeSentAt != 0 && now-probeSentAt-2*int64(ep.roundTripTime.load()) > suspectTimeout {
			ep.cancelHungProbe(now, probeSentAt)
		}
		unansweredSince, probeSentAt := ep.unansweredSince.Load(), ep.probeSentAt.Load()
		var overdue int64 // how long a probe and every call have been unanswered
		if unansweredSince != 0 && probeSentAt != 0 {
			overdue = now - max(unansweredSince, probeSentAt) - 2*int64(ep.roundTripTime.load())
		} else if unansweredSince != 0 && now-unansweredSince > min(minProbeDelay+4*int64(ep.latency.load()), maxProbeDelay) {
			ep.sendProbe(now)
		}
		// Until one probe has succeeded, the probes themselves may be blocked, so peers are probed on every check.
		if overdue > suspectTimeout && (ep.peersProbedFor != probeSentAt || !p.prober.probeSucceeded.Load()) {
			ep.peersProbedFor, shouldProbePeers = probeSentAt, true
		}
		previous := ep.responsiveness
		ep.updateLiveness(now, unansweredSince, overdue > unresponsiveTimeout)
		changed = changed || ep.responsiveness != previous
		if ep.responsiveness != responsive || probeSentAt != 0 || unansweredSince != 0 && (ep.probeEnabled.Load() || ep.inFlight.Load() > 0 || ep.consecutiveTimeouts.Load() >= timeoutThreshold) {
			p.armLivenessTimer()
		}
	}
	if shouldProbePeers {
		p.probePeers(now)
	}
	return changed
}

// updateLiveness recomputes the endpoint's responsiveness. The caller holds pool.mu and prober.mu.
func (ep *Endpoint) updateLiveness(now, unansweredSince int64, probeLost bool) {
	if ep.responsiveness == responsive && now-ep.pool.resumedAt < unresponsiveTimeout {
		return // This process was paused, so a response may still be unread.
	}
	isTimingOut := unansweredSince != 0 && now-unansweredSince > unresponsiveTimeout && ep.consecutiveTimeouts.Load() >= timeoutThreshold
	switch {
	case probeLost && ep.pool.prober.probeSucceeded.Load(), isTimingOut && !isHalfOpenDue(now, unansweredSince, ep.usedAt.Load()):
		ep.responsiveness = unresponsive
	case probeLost, isTimingOut:
		ep.responsiveness = suspect
	default:
		ep.responsiveness = responsive
	}
	ep.isHalfOpen.Store(isTimingOut && ep.responsiveness == suspect)
}

// probePeers probes the endpoints without a recent load report or, until one probe has succeeded, any endpoints.
// The caller holds p.mu and prober.mu.
func (p *Pool) probePeers(now int64) {
	sentCount, probeSucceeded := 0, p.prober.probeSucceeded.Load()
	for _, ep := range p.endpoints {
		if ep.probeSentAt.Load() != 0 || probeSucceeded && now-ep.reportedAt.Load() <= suspectTimeout {
			continue
		}
		isSent := ep.sendProbe(now)
		if isSent {
			sentCount++
		}
		if sentCount == maxPeerProbes {
			return
		}
	}
}

// isHalfOpenDue reports whether a suspect endpoint is due for a trial call. The interval grows with the time since
// unansweredSince.
func isHalfOpenDue(now, unansweredSince, usedAt int64) bool {
	const initialInterval, maxInterval = int64(250 * time.Millisecond), int64(10 * time.Second)
	return now-usedAt > min(initialInterval+4*(usedAt-unansweredSince), maxInterval)
}
