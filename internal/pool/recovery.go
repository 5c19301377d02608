package pool

import (
	"sync/atomic"
	"time"

	"github.com/usherlb/usher/loadreport"
)

// A server's reported latency and error rate change only with its calls, so a bad report could keep a recovered
// server idle indefinitely. During a trial its reports are overridden by this client's measurements, until a call
// confirms the reports or the two agree.
//
// A probed endpoint starts a trial after trialProbeCount replies and trialIdleTime without a call.
const (
	trialIdleTime   = int64(8 * time.Second)
	trialProbeCount = 4
	// An endpoint whose penalty is above avoidedPenalty is probed once per recoveryProbeInterval.
	avoidedPenalty        = 8
	recoveryProbeInterval = int64(time.Second)
	// trialTolerance is the ratio of reported to measured latency at which the two agree.
	trialTolerance = 1.1
)

// trialState is one endpoint's trial state.
type trialState struct {
	isOverridingReports atomic.Bool

	// Guarded by prober.mu.
	startedCallCount uint64 // at the last probe reply
	idleSince        int64  // when that count last changed
	idleProbeCount   int
}

func (ep *Endpoint) startTrial() {
	ep.sampleCount.Store(0)
	ep.latencyEWMA.store(0)
	ep.isOverridingReports.Store(true)
}

// checkRecovery sends an avoided endpoint a probe that no call waits for, if its report is old.
func (ep *Endpoint) checkRecovery(now int64) {
	if now-ep.reportedAt.Load() < recoveryProbeInterval || !ep.probeEnabled.Load() || ep.probeSentAt.Load() != 0 {
		return
	}
	ep.pool.prober.mu.Lock()
	defer ep.pool.prober.mu.Unlock()
	ep.sendProbe(now)
}

// updateTrialOnProbe starts a trial of an endpoint that is probed but never picked. The caller holds prober.mu.
func (ep *Endpoint) updateTrialOnProbe(now int64) {
	startedCallCount := ep.calls.Load() + uint64(ep.inFlight.Load())
	if startedCallCount != ep.startedCallCount || ep.idleSince == 0 {
		ep.startedCallCount, ep.idleSince, ep.idleProbeCount = startedCallCount, now, 0
		return
	}
	ep.idleProbeCount++
	if ep.idleProbeCount >= trialProbeCount && now-ep.idleSince >= trialIdleTime {
		ep.startTrial()
		ep.latency.store(atMost(ep.latency.load(), ep.pool.prober.typicalLatency.load()))
		ep.errorRate.store(0)
	}
}

// updateTrialOnCall handles a call that lasted duration, after idle nanoseconds without calls or probes. A call
// that contradicts the server's report starts a trial, and an outlier that confirms it ends the trial.
func (ep *Endpoint) updateTrialOnCall(duration, idle float32, info *DoneInfo) {
	reported, typicalLatency := float32(info.Report.Latency), ep.pool.prober.typicalLatency.load()
	if ep.isOverridingReports.Load() {
		if duration >= reported && duration > outlierThreshold(typicalLatency) {
			ep.isOverridingReports.Store(false)
		}
		return
	}
	isReportedSlow := typicalLatency > 0 && reported > typicalLatency*latencySpread+latencyNoise
	if isReportedSlow && 2*duration < reported && 2*idle > latencyDecayPeriod(ep.latency.load()) {
		ep.startTrial()
	}
}

// overrideLatency returns the latency to use in place of the report's during a trial.
// It ends the trial once the report agrees with this client's measurements.
func (ep *Endpoint) overrideLatency(report *loadreport.Report) float32 {
	reported, measured := float32(report.Latency), ep.latencyEWMA.load()
	if reported <= measured*trialTolerance && report.ErrorRate <= errorNoise {
		ep.isOverridingReports.Store(false)
	}
	// The lower bound prevents one fast call from ranking the endpoint above all others.
	return atMost(reported, atLeast(measured, ep.pool.prober.typicalLatency.load()/latencySpread))
}
