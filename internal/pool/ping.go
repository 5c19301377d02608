package pool

import (
	"time"

	"google.golang.org/grpc/codes"
)

// A server whose probe handler hangs is indistinguishable by probes from a paused one. A ping calls a method that
// no server implements, so only a running server rejects it.
const (
	pingMethod = "/usher.v1.Ping/Ping"
	// pingGrace is how long a probe reply may follow a ping reply. A server that resumes sends both, in either order.
	pingGrace = int64(200 * time.Millisecond)
	// pingRetryDelay is the delay after a ping that fails with a transient error.
	pingRetryDelay = int64(time.Second)
	// hungProbeDelay is how long an endpoint's probes are suspended after one has hung.
	hungProbeDelay = int64(time.Minute)
)

// pingState is guarded by pool.mu.
type pingState struct {
	call    *controlCall
	retryAt int64
	aliveAt int64 // when the endpoint last answered a ping, or a call while a probe was overdue
}

// confirmAlive reports whether the endpoint responded after probedAt and at least pingGrace ago. If it has not
// responded, confirmAlive pings it.
func (ep *Endpoint) confirmAlive(now, probedAt int64) bool {
	ping := &ep.ping
	if ping.aliveAt > probedAt {
		if now >= ping.aliveAt+pingGrace {
			return true
		}
		ep.pool.scheduleReconcile(ping.aliveAt + pingGrace)
		return false
	}
	if ping.call.isRunning() {
		return false
	}
	if now >= ping.retryAt {
		ping.call.close()
		ping.call = ep.startControlCall(pingMethod, ep.recordPing)
		ping.retryAt = now + pingRetryDelay
	}
	ep.pool.scheduleReconcile(ping.retryAt)
	return false
}

func (ep *Endpoint) recordPing(now int64, reply []byte, code codes.Code) {
	if reply != nil || code == codes.OK || isPermanentError(code) {
		ep.ping.aliveAt = now
	}
}

// cancelHungProbe suspends the probes of an endpoint that answers other requests, but not the probe sent at
// probeSentAt. The caller holds pool.mu and prober.mu.
func (ep *Endpoint) cancelHungProbe(now, probeSentAt int64) {
	sampledAt, unansweredSince := ep.sampledAt.Load(), ep.unansweredSince.Load()
	isCallAnswered := sampledAt > probeSentAt+suspectTimeout && (unansweredSince == 0 || unansweredSince >= sampledAt)
	if isCallAnswered && ep.ping.aliveAt <= probeSentAt {
		ep.ping.aliveAt = sampledAt
	}
	isAlive := ep.confirmAlive(now, probeSentAt)
	if !isAlive {
		return
	}
	ep.pool.cfg.Logger.Warn("suspending the probes of an instance that does not answer them",
		"service", ep.pool.cfg.Service, "address", ep.key.address, "duration", time.Duration(hungProbeDelay))
	ep.resumeAt = now + hungProbeDelay
	ep.probeEnabled.Store(false)
	ep.pool.scheduleReconcile(ep.resumeAt)
	ep.closeProbeStream()
}
