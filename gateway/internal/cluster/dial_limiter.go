package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// minConcurrentDials is below the smallest common listen backlog, Python's 5. It applies while
	// a handshake takes up to fastHandshakeTime. The limit grows in proportion to longer ones.
	minConcurrentDials = 4
	maxConcurrentDials = 1024
	fastHandshakeTime  = time.Millisecond

	// minRedialTimeout is the least time after which a SYN counts as dropped.
	minRedialTimeout = 50 * time.Millisecond
	// synRetransmitTime is the initial retransmission timeout (RFC 6298). A longer handshake is no sample.
	synRetransmitTime = time.Second
)

// dialLimiter bounds the concurrent TCP handshakes to one HTTP/1.1 endpoint.
//
// A server whose listen backlog has one free entry answers any number of simultaneous SYNs, and then drops
// the ACKs of all but one. The others appear connected, and their requests hang for minutes.
type dialLimiter struct {
	semaphore *semaphore.Weighted
	dialCount atomic.Int32 // running or waiting
	// handshakeTime is a moving average, as a time.Duration. It is 0 before the first connection.
	handshakeTime atomic.Int64
}

func newDialLimiter() *dialLimiter {
	return &dialLimiter{semaphore: semaphore.NewWeighted(maxConcurrentDials)}
}

func dialTCP(ctx context.Context, address string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}

// dialTCP connects to address. In a burst, it replaces a handshake that is overdue, since
// the kernel would retransmit its SYN only after the server has emptied its backlog and idled.
func (l *dialLimiter) dialTCP(ctx context.Context, address string) (net.Conn, error) {
	l.dialCount.Add(1)
	defer l.dialCount.Add(-1)
	handshakeTime := time.Duration(l.handshakeTime.Load())
	weight := max(int64(maxConcurrentDials/minConcurrentDials*fastHandshakeTime/max(handshakeTime, fastHandshakeTime)), 1)
	if err := l.semaphore.Acquire(ctx, weight); err != nil {
		return nil, fmt.Errorf("dial tcp %s: earlier handshakes have not completed: %w", address, err)
	}
	defer l.semaphore.Release(weight)

	isBurst := func() bool { return handshakeTime > 0 && l.dialCount.Load() > minConcurrentDials }
	for timeout := max(4*handshakeTime, minRedialTimeout); timeout < synRetransmitTime && isBurst(); timeout *= 2 {
		attemptCtx, cancel := context.WithTimeout(ctx, timeout)
		conn, err := l.dialAndMeasure(attemptCtx, address)
		cancel()
		if netErr, ok := errors.AsType[net.Error](err); !ok || !netErr.Timeout() || ctx.Err() != nil {
			return conn, err
		}
	}
	return l.dialAndMeasure(ctx, address)
}

func (l *dialLimiter) dialAndMeasure(ctx context.Context, address string) (net.Conn, error) {
	start := time.Now()
	conn, err := dialTCP(ctx, address)
	if elapsed := time.Since(start); err == nil && elapsed < synRetransmitTime {
		average := cmp.Or(l.handshakeTime.Load(), int64(elapsed))
		l.handshakeTime.Store(average + (int64(elapsed)-average)/8) // A race loses one sample.
	}
	return conn, err
}
