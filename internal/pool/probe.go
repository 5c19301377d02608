package pool

import (
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/usherlb/usher/internal/backoff"
	"github.com/usherlb/usher/loadreport"
)

const (
	// Probes are worth their cost only for calls that take at least minProbedLatency, and at least
	// minLatencyToRTTRatio times the probe's round-trip time (RTT).
	minProbedLatency     = float32(2 * time.Millisecond)
	minLatencyToRTTRatio = 10

	// probeStreamIdleTimeout is how long an unused probe stream stays open.
	probeStreamIdleTimeout = int64(10 * time.Second)
	reopenDelay            = int64(time.Second)
)

// remeasureBackoff spaces the probes that measure the RTT of an endpoint whose RTT is too high.
var remeasureBackoff = backoff.Policy{Initial: 20 * time.Millisecond, Max: 30 * time.Second}

// probeState is one endpoint's probe state.
type probeState struct {
	probeEnabled  atomic.Bool
	probeSentAt   atomic.Int64 // when the unanswered probe was sent; 0 if there is none
	remeasureAt   atomic.Int64
	roundTripTime atomicFloat32 // the recent minimum, because load on either host only increases it

	// Guarded by prober.mu.
	stream         *probeStream
	batches        []*probeBatch
	lastProbeAt    int64
	overtakenAt    int64 // when another endpoint first answered a probe that was sent after this one's
	remeasureDelay time.Duration
	resumeAt       int64 // when probes may resume on this connection
}

// shouldProbe reports whether a call should wait for a new load report from ep. It sends an asynchronous probe if
// the RTT is due to be measured again.
func (ep *Endpoint) shouldProbe(now int64) bool {
	typicalLatency := ep.pool.prober.typicalLatency.load()
	if typicalLatency < minProbedLatency || !ep.probeEnabled.Load() || now-ep.reportedAt.Load() < reportFreshness(typicalLatency) {
		return false
	}
	if !ep.hasLowRTT(typicalLatency) && now >= ep.remeasureAt.Load() {
		ep.sendAsyncProbe(now)
	}
	return ep.hasLowRTT(typicalLatency) && !ep.isProbeOverdue(now)
}

// reportFreshness returns how long a load report describes a server's queue.
func reportFreshness(typicalLatency float32) int64 { return int64(typicalLatency / 4) }

// probeTimeout returns how long a probe may take before its endpoint is penalized.
func probeTimeout(typicalLatency float32) int64 {
	return max(int64(typicalLatency/5), int64(time.Millisecond))
}

func (ep *Endpoint) hasLowRTT(typicalLatency float32) bool {
	return ep.roundTripTime.load()*minLatencyToRTTRatio <= typicalLatency
}

func (ep *Endpoint) isProbeOverdue(now int64) bool {
	at := ep.probeSentAt.Load()
	return at != 0 && now-at > ep.getOverdueThreshold()
}

// getOverdueThreshold returns how long a probe of ep may be unanswered before it is overdue.
func (ep *Endpoint) getOverdueThreshold() int64 {
	return probeTimeout(ep.pool.prober.typicalLatency.load()) + 2*int64(ep.roundTripTime.load())
}

// unansweredDuration returns how long ep has had an unanswered call. An unresponsive server is indistinguishable
// from one with an idle stream, except by a probe, which this method sends. Without working probes only another
// call can tell, so the result is 0 whenever a half-open trial is due.
func (ep *Endpoint) unansweredDuration(now, unansweredSince, usedAt int64) float32 {
	const minUnanswered = float32(10 * time.Millisecond)
	unanswered := float32(now - unansweredSince)
	if !ep.probeEnabled.Load() || ep.probeSentAt.Load() != 0 && !ep.pool.prober.probeSucceeded.Load() {
		if isHalfOpenDue(now, unansweredSince, usedAt) {
			return 0
		}
	} else if unanswered > minUnanswered+4*ep.latency.load() && ep.probeSentAt.Load() == 0 {
		ep.sendAsyncProbe(now)
	}
	return unanswered
}

// sendAsyncProbe sends a probe that no call waits for.
func (ep *Endpoint) sendAsyncProbe(now int64) {
	ep.pool.prober.mu.Lock()
	defer ep.pool.prober.mu.Unlock()
	ep.remeasureDelay = remeasureBackoff.Next(ep.remeasureDelay)
	ep.remeasureAt.Store(now + int64(ep.remeasureDelay))
	ep.sendProbe(now)
}

// sendProbe sends a probe unless one is outstanding, and reports whether a reply is expected. The caller holds prober.mu.
func (ep *Endpoint) sendProbe(now int64) bool {
	if ep.probeSentAt.Load() != 0 || !ep.probeEnabled.Load() {
		return ep.probeEnabled.Load()
	}
	if ep.stream == nil {
		s := &probeStream{endpoint: ep}
		s.Stream = ep.Subchannel().Open(loadreport.ProbeMethod, s)
		if s.Stream == nil {
			return false
		}
		ep.stream = s
		ep.pool.triggerReconcile() // to schedule the stream's idle timeout
	}
	ep.lastProbeAt = now
	ep.probeSentAt.Store(now)
	ep.unansweredSince.CompareAndSwap(0, now)
	ep.stream.Send(false)
	return true
}

// reconcileProbes closes the probe stream if it is idle or enabled is false. The caller holds pool.mu.
func (ep *Endpoint) reconcileProbes(now int64, enabled bool) {
	p := ep.pool
	p.prober.mu.Lock()
	defer p.prober.mu.Unlock()
	if !enabled {
		ep.resumeAt = 0
	}
	ep.probeEnabled.Store(enabled && now >= ep.resumeAt)
	if now < ep.resumeAt {
		p.scheduleReconcile(ep.resumeAt)
	}
	switch {
	case ep.stream == nil:
	case !enabled || now >= ep.lastProbeAt+probeStreamIdleTimeout && ep.probeSentAt.Load() == 0:
		ep.closeProbeStream()
	default:
		p.scheduleReconcile(max(ep.lastProbeAt+probeStreamIdleTimeout, now+reopenDelay))
	}
}

// closeProbeStream cancels the stream and any probe on it. The caller holds prober.mu.
func (ep *Endpoint) closeProbeStream() {
	ep.stream.Close()
	for _, batch := range ep.dropProbeStream() {
		batch.cancelProbe()
	}
}

func (ep *Endpoint) dropProbeStream() (batches []*probeBatch) {
	sentAt := ep.probeSentAt.Swap(0)
	ep.unansweredSince.CompareAndSwap(sentAt, 0)
	batches, ep.stream, ep.batches = ep.batches, nil, nil
	return batches
}

// probeStream is the StreamHandler of one call of loadreport.ProbeMethod.
type probeStream struct {
	Stream
	endpoint *Endpoint
}

func (s *probeStream) OnMessage(encoded []byte) {
	report, err := loadreport.Parse(encoded)
	if err != nil {
		s.OnEnd(codes.Internal)
		return
	}
	ep, p := s.endpoint, s.endpoint.pool
	p.prober.completeProbes(p, func(now int64) (batches []*probeBatch) {
		if ep.stream != s || ep.probeSentAt.Load() == 0 {
			return nil
		}
		sentAt := ep.probeSentAt.Swap(0)
		duration, minimum := float32(now-sentAt), ep.roundTripTime.load()
		if minimum != 0 {
			duration = atMost(duration, minimum*1.02)
		}
		ep.roundTripTime.store(atLeast(duration, 1))
		ep.recordProbeDelay(now, sentAt)
		ep.expireLatencySamples(now)
		ep.updateTrialOnProbe(now)
		ep.recordReport(now, &report)
		if !ep.isOverridingReports.Load() {
			ep.errorRate.store(float32(report.ErrorRate))
		}
		ep.usedAt.Store(now)
		ep.recordResponse()
		p.prober.probeSucceeded.Store(true)
		batches, ep.batches = ep.batches, nil
		return batches
	})
}

// recordProbeDelay updates the probe budget with the reply to the probe sent at sentAt. The caller holds prober.mu.
func (ep *Endpoint) recordProbeDelay(now, sentAt int64) {
	// A pause of this process delays all replies alike, so a stall counts only from another endpoint's reply.
	for _, batch := range ep.batches {
		for _, earlier := range batch.targets[1:] {
			if at := earlier.probeSentAt.Load(); at != 0 && at < sentAt && earlier.overtakenAt < at {
				earlier.overtakenAt = now
			}
		}
	}
	budget, typicalLatency := &ep.pool.prober.budget, ep.pool.prober.typicalLatency.load()
	if typicalLatency < minProbedLatency {
		return
	}
	if ep.overtakenAt > sentAt {
		budget.recordStall(float32(now-ep.overtakenAt), typicalLatency)
	}
	budget.recordQueueDelay(max(float32(now-sentAt)-ep.roundTripTime.load(), 0), typicalLatency)
}

// OnEnd suspends probes for reopenDelay or, after a permanent error, for the rest of the connection. No call fails
// because of it.
func (s *probeStream) OnEnd(code codes.Code) {
	ep, p := s.endpoint, s.endpoint.pool
	p.prober.completeProbes(p, func(now int64) []*probeBatch {
		if ep.stream != s {
			return nil
		}
		s.Close()
		ep.resumeAt = now + reopenDelay
		if isPermanentError(code) {
			ep.resumeAt = never
		}
		ep.probeEnabled.Store(false)
		p.triggerReconcile()
		return ep.dropProbeStream()
	})
}
