package driver

import (
	"net"
	"slices"
	"sync"
	"time"

	"github.com/usherlb/usher/zoo/internal/wire"
)

// Divisors of the session timeout.
const (
	// With pingsPerTimeout, leases always have just over a third of the timeout left;
	// with leasedPingsPerTimeout, which applies while there are any, over half.
	pingsPerTimeout       = 3
	leasedPingsPerTimeout = 6
	// reportsPerTimeout bounds how long a follower takes to report a client's activity to the leader.
	// It reports every half tick, and a session timeout is at least two ticks.
	reportsPerTimeout = 4
	// marginsPerTimeout allows for late timers and clock drift.
	marginsPerTimeout = 20
)

const (
	pingXid = -2
	// maxPingAcks covers a longer period than a lease lasts.
	maxPingAcks = leasedPingsPerTimeout + 2
)

// Heartbeat sends pings on one connection, and computes a lower bound for the session's expiry.
//
// A committed write shows that the session is alive, but not for how long: a write through a follower does not
// reset the leader's expiry timer. The follower's periodic report of active sessions does. Reports and writes
// share one ordered channel, so the write proves that the reports before it arrived.
type Heartbeat struct {
	mu           sync.Mutex
	timeout      time.Duration
	timer        *time.Timer
	lastPingAt   time.Time
	pendingPings []time.Time // the send times of unacknowledged pings
	acks         []pingAck   // oldest first
}

// pingAck is an acknowledged ping or handshake, which resets the leader's expiry timer for the session.
type pingAck struct {
	sentAt     time.Time // the timer is reset no earlier than this
	reportedAt time.Time // the follower has sent its report by this time
}

// start starts the pings after a handshake, which the leader processes itself. They stop when conn closes.
func (h *Heartbeat) start(conn net.Conn, hasLeases func() bool, dialedAt time.Time, timeout time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.timeout, h.acks = timeout, []pingAck{{sentAt: dialedAt, reportedAt: time.Now()}}
	h.lastPingAt = dialedAt
	h.timer = time.AfterFunc(timeout/pingsPerTimeout, func() { h.sendPing(conn, hasLeases()) })
}

func (h *Heartbeat) sendPing(conn net.Conn, hasLeases bool) {
	h.mu.Lock()
	h.lastPingAt = time.Now()
	h.pendingPings = append(h.pendingPings, h.lastPingAt)
	timer, interval := h.timer, h.timeout/pingsPerTimeout
	if hasLeases {
		interval = h.timeout / leasedPingsPerTimeout
	}
	h.mu.Unlock()
	if _, err := conn.Write(wire.Record{}.Int32(pingXid).Int32(wire.OpPing).Frame()); err != nil {
		_ = conn.Close() // The reader reports the failure.
		return
	}
	timer.Reset(interval)
}

// UseLeaseInterval reschedules the next ping for the higher rate that leases need.
func (h *Heartbeat) UseLeaseInterval() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.timer != nil {
		h.timer.Reset(time.Until(h.lastPingAt.Add(h.timeout / leasedPingsPerTimeout)))
	}
}

// onPingAck records the reply to the oldest ping.
func (h *Heartbeat) onPingAck() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.pendingPings) == 0 {
		return
	}
	h.acks = append(h.acks, pingAck{sentAt: h.pendingPings[0], reportedAt: time.Now().Add(h.timeout / reportsPerTimeout)})
	h.acks = h.acks[max(0, len(h.acks)-maxPingAcks):]
	h.pendingPings = h.pendingPings[1:]
}

// LeaseDeadline returns a time before which the session cannot expire, given that the quorum committed
// a write that was sent at sentAt. It is zero if no report preceded that write.
func (h *Heartbeat) LeaseDeadline(sentAt time.Time) time.Time {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, ack := range slices.Backward(h.acks) {
		if !ack.reportedAt.After(sentAt) {
			return ack.sentAt.Add(h.timeout - h.timeout/marginsPerTimeout)
		}
	}
	return time.Time{}
}

// TimeUntilNextReport returns the minimum time from now during which LeaseDeadline does not change.
func (h *Heartbeat) TimeUntilNextReport(now time.Time) time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, ack := range h.acks {
		if ack.reportedAt.After(now) {
			return ack.reportedAt.Sub(now)
		}
	}
	return h.timeout / reportsPerTimeout
}
