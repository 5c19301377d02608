package h2

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/net/http2"

	"github.com/usherlb/usher/gateway/internal/netio"
	"github.com/usherlb/usher/gateway/internal/stream"
)

const (
	// maxUpstreamStreams bounds the streams of one connection, whatever the upstream allows.
	maxUpstreamStreams = 10000
	// upstreamReadBufferBytes holds a typical batch of responses.
	upstreamReadBufferBytes = 32 << 10
	// maxUpstreamBacklog is the unsent output at which a connection accepts no more streams.
	// Only headers reach it, since bodies wait in their streams' queues.
	maxUpstreamBacklog = 1 << 20
)

var errClosing = errors.New("the connection is closing")

// upstreamConn is a connection to an upstream. It accepts streams while it is still
// dialling, and sends none of their frames until the upstream's SETTINGS have arrived,
// so they are provably unprocessed if the handshake fails.
type upstreamConn struct {
	conn
	transport *Transport
	shard     int
	cancel    context.CancelFunc
	// ready closes when the handshake has ended, with err set if it failed.
	ready chan struct{}
	err   error
	// goAwayErr describes the upstream's last GOAWAY that had an error code. Only the reader accesses it.
	goAwayErr error

	// Guarded by out's mutex.
	maxStreams int
	peer       peerKind
	responded  bool // final response headers have been received
	credit     overheadCredit
	resets     resetLimiter
	keepalive  keepalive
}

func (c *upstreamConn) run(ctx context.Context) {
	c.manager.Upstream.Add(c)
	defer c.manager.Upstream.Remove(c)

	c.err = c.handshake(ctx)
	c.cancel()
	err := c.err
	if err == nil {
		c.transport.updateMaxStreams(c)
		close(c.ready)
		writerStopped := c.out.Start(c.nc, c.flushStreams)
		err = c.readFrames(nil)
		c.transport.removeConn(c)
		c.closeWithError(err, writerStopped)
	} else {
		c.transport.removeConn(c)
		close(c.ready)
		c.Close()
	}
	if c.nc != nil {
		c.freeInput()
	}
	c.abortStreamsAbove(0, fmt.Errorf("the connection ended: %w", cmp.Or(c.goAwayErr, err)), false)
}

func (c *upstreamConn) handshake(ctx context.Context) error {
	nc, err := c.transport.dial(ctx)
	if err != nil {
		return explainDialError(err)
	}
	c.in = netio.NewReadBuffer(&c.manager.MemoryBudget, nc, upstreamReadBufferBytes)
	c.out.Lock()
	c.nc = nc
	c.out.Unlock()

	stopCloseOnCancel := context.AfterFunc(ctx, func() { netio.CloseNow(nc) })
	preface := bytes.NewBufferString(http2.ClientPreface)
	writeInitialSettings(http2.NewFramer(preface, nil), http2.Setting{ID: http2.SettingEnablePush, Val: 0})
	_, err = nc.Write(preface.Bytes())
	if err == nil {
		err = c.readFrames(&c.settingsReceived)
	}
	cancelled := !stopCloseOnCancel()
	if cancelled {
		err = context.Cause(ctx)
	}
	if err != nil {
		return explainHandshakeError(err, c.in.Bytes())
	}
	return nil
}

// openStream writes the request headers h. It returns nil, nil if the connection accepts no more streams.
func (c *upstreamConn) openStream(h *stream.Headers, end bool, handler stream.Handler) (*codecStream, error) {
	size := getBlockSize(h, h.Fields)
	c.out.Lock()
	defer c.out.Unlock()
	if !c.hasCapacity() {
		return nil, nil
	}
	// Some servers would close the connection, which fails its other streams.
	if uint32(size) > c.maxHeaderListSize {
		return nil, stream.ErrHeadersTooLarge
	}
	s := &codecStream{c: &c.conn, handler: handler, headersOffset: c.out.Offset(), isHeadResponse: h.Method == "HEAD", remainingLength: -1, isControlStream: h.IsControlStream}
	c.lastID = (c.lastID + 1) | 1
	c.addStream(s, c.lastID)
	s.writeBlock(h, h.Fields, size, end)
	c.credit.balance += tomcatMessageCredit
	c.keepalive.backoff = 0
	if c.lastID >= c.transport.lastID {
		c.rotate()
	}
	return s, nil
}

// hasCapacity reports whether the connection accepts another stream. The caller holds the lock.
func (c *upstreamConn) hasCapacity() bool {
	return !c.draining && c.streams.count < c.maxStreams && c.out.Backlog() < maxUpstreamBacklog &&
		(c.canAffordStream() || c.transport.overcommit.Load())
}

// rotate moves new streams to another connection, and closes this one after its last. The caller holds the lock.
func (c *upstreamConn) rotate() {
	if c.draining {
		return
	}
	c.draining = true
	c.manager.Go(func() { // Drain calls handlers, which a Stream's methods must not do.
		c.transport.replaceConn(c)
		c.Drain()
	})
}

func (c *upstreamConn) handleGoAway(f *http2.GoAwayFrame) {
	if f.ErrCode != http2.ErrCodeNo {
		text := fmt.Sprintf("%.256s", f.DebugData())
		c.goAwayErr = fmt.Errorf("the backend sent GOAWAY %v: %q", f.ErrCode, text)
		c.transport.logGoAway(c.nc.RemoteAddr(), f.ErrCode, text)
	}
	c.Drain()
	c.abortStreamsAbove(f.LastStreamID, cmp.Or(c.goAwayErr, errClosing), true)
}

// Drain implements netio.Conn.
func (c *upstreamConn) Drain() {
	c.out.Lock()
	c.startDraining()
	var controlHandlers []stream.Handler
	for s := range c.streams.all {
		if s.isControlStream {
			controlHandlers = append(controlHandlers, s.handler)
			s.reset(http2.ErrCodeCancel)
		}
	}
	unused := c.streams.count == 0
	c.out.Unlock()
	if unused {
		c.cancel()
	}
	c.transport.removeConn(c)
	for _, handler := range controlHandlers {
		handler.OnReset(stream.ResetReason{Err: errClosing})
	}
}

// Close implements netio.Conn.
func (c *upstreamConn) Close() {
	c.cancel()
	c.conn.Close()
}

// Tick implements netio.Conn.
func (c *upstreamConn) Tick(now time.Duration) {
	c.out.Lock()
	idle := c.updateIdleTime(now)
	timedOut := c.probeIfInactive(now, idle == 0)
	c.pingIfRequired(now)
	c.advanceResetWindow(now)
	c.out.Unlock()

	if timedOut {
		c.Close()
	} else if idle > c.manager.Limits.IdleTimeout && c.transport.isRedundant(c) {
		c.Drain()
	}
}
