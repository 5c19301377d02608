package h1

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/usherlb/usher/gateway/internal/netio"
	"github.com/usherlb/usher/gateway/internal/stream"
)

var (
	errUnsolicited = errors.New("the upstream sent an unsolicited response")
	// errUploading and errUploadAccepted follow a complete response while the request is still being sent.
	// After errUploadAccepted, the upstream's EOF is a half-close, and only a failed write stops the upload.
	errUploading      = errors.New("the upstream stopped reading the request")
	errUploadAccepted = errors.New("the upstream stopped reading the accepted request")
)

// upstreamConn is a connection to an upstream. It accepts its first stream while it is still dialling.
type upstreamConn struct {
	conn
	transport *Transport
	pool      atomic.Pointer[idleConnPool]
	cancel    context.CancelFunc

	// The reader writes these while the connection is in no idleConnPool.
	respondedAt      time.Duration // when the last response began, or 0. The upstream's idle timer starts later.
	keepAliveTimeout time.Duration // from that response's Keep-Alive field, or 0

	// Guarded by out's mutex.
	requestCount uint32
	idle         netio.IdleClock
}

func (c *upstreamConn) run(ctx context.Context) {
	t := c.transport
	c.manager.Upstream.Add(c)
	defer c.manager.Upstream.Remove(c)
	defer func() {
		if c.respondedAt == 0 {
			t.unansweredCount.Add(-1)
		}
	}()
	nc, err := t.dial(ctx)
	if err != nil && !errors.Is(ctx.Err(), context.Canceled) && !netio.IsLocalError(err) {
		netio.Signal(t.lost)
	}
	c.cancel()
	if err != nil {
		c.Close()
		c.abort(err)
		return
	}
	c.in = netio.NewReadBuffer(&c.manager.MemoryBudget, nc, 0)
	defer c.in.Free()
	c.out.Lock()
	c.nc = nc
	c.out.Unlock()
	writerStopped := c.out.Start(nc, c.flushStream)
	c.flushStream()

	for err == nil {
		err = c.readResponse()
	}
	wasIdle := c.pool.Load().remove(c)
	switch {
	case wasIdle:
		if onIdleClose := c.transport.OnIdleClose; onIdleClose != nil {
			onIdleClose()
		}
		now := netio.Now()
		t.observedTimeout.record(now, now-c.respondedAt)
	case errors.Is(err, errUploading), errors.Is(err, errUploadAccepted):
		readError := c.discardInput()
		if errors.Is(readError, io.EOF) && errors.Is(err, errUploadAccepted) {
			<-writerStopped
		}
	}
	c.Close()
	<-writerStopped
	c.abort(fmt.Errorf("the connection ended: %w", err))
}

// discardInput reads until an error, and returns it.
func (c *upstreamConn) discardInput() error {
	for {
		c.in.Discard(len(c.in.Bytes()))
		if err := c.in.Fill(0); err != nil {
			return err
		}
	}
}

// openStream writes the request headers h. It returns nil if the connection is closing.
func (c *upstreamConn) openStream(h *stream.Headers, end bool, handler stream.Handler) *codecStream {
	c.out.Lock()
	defer c.out.Unlock()
	if c.closeAfterResponse {
		return nil
	}
	s := &codecStream{c: &c.conn, handler: handler, headersOffset: c.out.Offset(), isHeadResponse: h.Method == "HEAD", upgrading: h.Upgrade != ""}
	c.current = s
	c.requestCount++

	b := c.out.Reserve(getMaxEncodedSize(h.Fields) + len(h.Method) + len(h.Path) + len(h.Authority) + len(h.Upgrade))
	b = append(append(append(b, h.Method...), ' '), h.Path...)
	b = appendLine(b, " HTTP/1.1\r\nHost: ", h.Authority)
	b, framed := s.appendFields(b, h, !end && !s.upgrading, true)
	if !framed && expectsContent(h.Method) {
		b = append(b, "Content-Length: 0\r\n"...)
	}
	if s.upgrading {
		b = appendUpgrade(b, h.Upgrade)
	}
	c.out.Append(append(b, "\r\n"...))
	if end {
		c.out.TryWrite(nil)
	} else {
		c.out.ScheduleFlush()
	}
	// The body of an upgrade request has no end of its own, because the tunnel's bytes follow it.
	s.endQueued, s.sendDone = end, end || s.upgrading && !framed
	return s
}

// expectsContent reports whether a request without a body needs Content-Length: 0 (RFC 9110, 8.6).
func expectsContent(method string) bool {
	return method == "POST" || method == "PUT" || method == "PATCH" || method == "QUERY"
}

// readResponse reads one response, informational or final. On an idle connection, it blocks until the upstream closes it.
func (c *upstreamConn) readResponse() error {
	block, err := c.readHeaderBlock()
	if err != nil {
		return err
	}
	c.out.Lock()
	s := c.current
	c.out.Unlock()
	if s == nil {
		return errUnsolicited
	}
	m := &c.message
	if statusErr := m.parseResponse(block, s.isHeadResponse); statusErr != nil {
		return statusErr
	}
	if c.respondedAt == 0 {
		c.transport.recordFirstResponse()
	}
	c.respondedAt, c.keepAliveTimeout = netio.Now(), m.keepAliveTimeout
	if m.Status == 101 {
		if !s.upgrading {
			return newBadRequestError("status 101 answers a request without Upgrade")
		}
		c.out.Lock()
		s.tunnel, s.sendDone = true, false
		c.out.Unlock()
	}
	if m.IsInformational() {
		s.handler.OnHeaders(&m.Headers, false)
		m.releaseLargeHeaders()
		return nil
	}

	accepted := m.Status < 300
	var endErr error
	onComplete := func() { endErr = c.endResponse(s, !m.closeConn && len(c.in.Bytes()) == 0) }
	if m.framing == 0 {
		onComplete()
	}
	m.MoreData = m.framing > 0 && len(c.in.Bytes()) > 0
	s.handler.OnHeaders(&m.Headers, m.framing == 0)
	m.releaseLargeHeaders()
	if m.framing != 0 {
		if err := c.readBody(s, m.framing, onComplete); err != nil {
			return err
		}
	}
	if endErr != nil && accepted && errors.Is(endErr, errUploading) {
		return errUploadAccepted
	}
	return endErr
}

// endResponse records the end of s's response. It returns nil if the connection was returned to its pool,
// errUploading if part of the request has yet to be written, and otherwise errClosed.
func (c *upstreamConn) endResponse(s *codecStream, keepAlive bool) error {
	c.out.Lock()
	s.receiveDone = true
	c.closeAfterResponse = c.closeAfterResponse || !keepAlive || !s.sendDone || c.out.IsClosed()
	if s.sendDone && !s.closed {
		s.close()
	}
	reusable := !c.closeAfterResponse
	c.out.Unlock()
	if reusable {
		pooled := c.returnToPool()
		if pooled {
			return nil
		}
	}

	c.out.Lock()
	defer c.out.Unlock()
	switch {
	case c.out.IsClosed() || s.closed && c.out.IsFlushed():
		return errClosed
	case s.closed:
		c.out.FlushAndClose()
	}
	return errUploading
}

func (c *upstreamConn) returnToPool() bool {
	accepted := c.pool.Load().put(c)
	if accepted && c.transport.mayBeBlocked() {
		c.transport.scheduleUnblock(c)
	}
	return accepted
}

func (c *upstreamConn) closeIfIdle() {
	wasIdle := c.pool.Load().remove(c)
	if wasIdle {
		c.Drain()
	}
}

func (c *upstreamConn) writeHeaders(*codecStream, *stream.Headers, bool) {}

func (c *upstreamConn) onSendDone(s *codecStream) {
	switch {
	case s.receiveDone:
		s.close()
		c.out.FlushAndClose()
	case s.tunnel:
		c.out.HalfClose()
	}
}

func (c *upstreamConn) onReset() {
	c.cancel()
	c.out.Close()
	if c.nc != nil {
		_ = c.nc.SetDeadline(time.Now()) // Close could block on the reader and the writer.
	}
}

// Close implements netio.Conn.
func (c *upstreamConn) Close() {
	c.cancel()
	c.conn.Close()
}

// Drain implements netio.Conn.
func (c *upstreamConn) Drain() {
	c.out.Lock()
	defer c.out.Unlock()
	c.closeAfterResponse = true
	switch {
	case c.current != nil:
	case c.out.IsFlushed():
		c.onReset()
	default:
		c.out.FlushAndClose()
	}
}

// Tick implements netio.Conn.
func (c *upstreamConn) Tick(now time.Duration) {
	idleTimeout := c.manager.Limits.IdleTimeout
	c.out.Lock()
	s, nc := c.current, c.nc
	idle := c.idle.Update(now, s != nil, c.requestCount)
	responded := s != nil && s.receiveDone
	uploadStalled := false
	if s == nil || responded && !s.tunnel { // No client waits for this connection, so none will cancel it.
		unsentBytes, since := c.out.GetStall(now)
		uploadStalled = unsentBytes > 0 && now-since > idleTimeout
	}
	c.out.Unlock()

	switch {
	case uploadStalled, responded && netio.HasFailed(nc):
		c.Close()
	case idle >= idleTimeout, idle >= maxIdleTime && !c.transport.private:
		c.closeIfIdle()
	}
}
