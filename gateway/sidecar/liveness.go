package sidecar

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/usherlb/usher/gateway/internal/netio"
)

const (
	// activityTTL is how long a response shows that the upstream is running. It bounds the rate of pings.
	activityTTL = 20 * time.Millisecond
	pingTimeout = 10 * time.Second
	// pingRetryInterval is the delay after a failed ping.
	pingRetryInterval = 100 * time.Millisecond
)

// livenessMonitor delays probe replies while the upstream shows no activity. Activity is a response, or the
// answer to a ping, which is sent at startup and while a probe waits.
type livenessMonitor struct {
	address      string
	pingRequests chan struct{}
	// lastActivity is a reading of netio.Now.
	lastActivity atomic.Int64
	// answersPings is set by the first answer. Until then no probe waits, because the upstream may ignore a half-close.
	answersPings atomic.Bool
	hasWaiters   atomic.Bool // lets most responses skip mu

	mu      sync.Mutex
	waiters map[*exchange]struct{}
}

func newLivenessMonitor(address string) *livenessMonitor {
	return &livenessMonitor{address: address, pingRequests: make(chan struct{}, 1)}
}

// addWaiterIfInactive reports whether x must wait for a call of its onUpstreamActivity.
func (m *livenessMonitor) addWaiterIfInactive(x *exchange) bool {
	if !m.answersPings.Load() {
		return false
	}
	if netio.Now()-time.Duration(m.lastActivity.Load()) < activityTTL {
		return false
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.waiters == nil {
		m.waiters = map[*exchange]struct{}{}
		m.hasWaiters.Store(true)
		netio.Signal(m.pingRequests)
	}
	m.waiters[x] = struct{}{}
	return true
}

func (m *livenessMonitor) removeWaiter(x *exchange) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.waiters, x)
}

// recordActivity wakes the waiters. The caller holds no exchange's mutex.
func (m *livenessMonitor) recordActivity() {
	m.lastActivity.Store(int64(netio.Now()))
	if !m.hasWaiters.Load() {
		return
	}
	m.mu.Lock()
	waiters := m.waiters
	m.waiters = nil
	m.hasWaiters.Store(false)
	m.mu.Unlock()
	for x := range waiters {
		x.onUpstreamActivity()
	}
}

// run sends the requested pings, one at a time, until ctx ends.
func (m *livenessMonitor) run(ctx context.Context) {
	netio.Signal(m.pingRequests)
	for {
		select {
		case <-m.pingRequests:
		case <-ctx.Done():
			return
		}
		err := m.pingUpstream(ctx)
		if err == nil {
			m.answersPings.Store(true)
			m.recordActivity()
			continue
		}
		select {
		case <-time.After(pingRetryInterval):
		case <-ctx.Done():
		}
		if m.hasWaiters.Load() || !m.answersPings.Load() {
			netio.Signal(m.pingRequests)
		}
	}
}

// pingUpstream connects, half-closes, and waits until the upstream writes or closes. The kernel completes the TCP
// handshake for a stalled process, but only the process can do either. No handler runs, and no request is logged.
func (m *livenessMonitor) pingUpstream(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", m.address)
	if err != nil {
		return err
	}
	defer conn.Close()
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer stop()
	_ = conn.(*net.TCPConn).CloseWrite() // It fails if the upstream has already reset the connection.

	// Closing with unread input would reset the connection, which some servers log. HTTP/2 servers send SETTINGS.
	var greeting [512]byte
	_, _ = conn.Read(greeting[:]) // Data, EOF and a reset are all answers.
	return ctx.Err()
}
