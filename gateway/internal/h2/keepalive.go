package h2

import "time"

// maxPingInterval is a third of Dubbo's idle timeout.
const maxPingInterval = time.Minute

// keepalive is the state of an upstream connection's liveness probes and pings.
type keepalive struct {
	probedAt time.Duration
	// backoff is the number of times that the probe interval has doubled. A new stream clears it.
	backoff  uint8
	pingedAt time.Duration
}

// maxProbeBackoff keeps the interval from overflowing.
const maxProbeBackoff = 12

// probeIfInactive sends an empty SETTINGS frame to an upstream that has streams and sends nothing.
// It must be acknowledged like a PING, but gRPC servers do not count it toward
// "too_many_pings". It reports whether a probe has timed out. The caller holds the lock.
func (c *upstreamConn) probeIfInactive(now time.Duration, busy bool) (timedOut bool) {
	k, timeout := &c.keepalive, c.manager.Limits.KeepaliveTimeout
	lastRead := time.Duration(c.lastReadAt.Load())
	if k.probedAt > lastRead {
		return now-k.probedAt > timeout
	}
	if lastRead == 0 || !busy || (now-lastRead)>>k.backoff <= timeout/2 {
		return false
	}
	if c.peer == peerTomcat {
		if !c.canSpend(tomcatControlCost) {
			return false // TCP keepalive still detects a dead host.
		}
		k.backoff = min(k.backoff+1, maxProbeBackoff)
	}
	k.probedAt = now
	c.credit.balance -= tomcatControlCost
	_ = c.framer.WriteSettings()
	return false
}

// pingIfRequired keeps Dubbo from closing the connection as idle. The caller holds the lock.
func (c *upstreamConn) pingIfRequired(now time.Duration) {
	interval := min(3*c.manager.Limits.KeepaliveTimeout, maxPingInterval)
	if c.peer == peerDubbo && now-c.keepalive.pingedAt >= interval {
		c.keepalive.pingedAt = now
		_ = c.framer.WritePing(false, [8]byte{})
	}
}
