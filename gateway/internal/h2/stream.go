package h2

import (
	"slices"
	"time"

	"golang.org/x/net/http2"

	"github.com/usherlb/usher/gateway/internal/netio"
	"github.com/usherlb/usher/gateway/internal/stream"
)

const (
	// maxStreamWindow is enough for 300 Mbit/s at a round trip of 100 ms.
	maxStreamWindow = 4 << 20
	// windowGrowthFactor is large because each step costs a large message a round trip.
	windowGrowthFactor = 16
	// discardTimeout is how long a client's upload is discarded after a complete response, before
	// RST_STREAM(NO_ERROR). curl 7.88 drops a response that arrives together with that frame.
	discardTimeout = 500 * time.Millisecond
)

// receiveState is the progress of a stream's incoming message. It only increases, and only the reader writes it.
type receiveState uint8

const (
	receiveHeaders receiveState = iota // the final headers have not arrived
	receiveBody
	receiveDone
	// receiveTruncated means that a client ended its upload short of content-length after an error
	// status. The response continues, and the handler then gets OnReset instead of the request's end.
	receiveTruncated
)

// sendState is the progress of a stream's outgoing message. It only increases.
type sendState uint8

const (
	sendOpen      sendState = iota
	sendEndQueued           // nothing follows the queue and the trailers
	sendDone                // END_STREAM has been written
)

// codecStream implements stream.Stream. Its connection's lock guards it, and its unexported methods require that lock.
type codecStream struct {
	c             *conn
	handler       stream.Handler
	id            uint32
	openedAt      time.Duration // set only on a downstream connection
	headersOffset int64         // of the request headers in an upstream connection's output
	closed        bool
	// A control stream does not keep a draining connection open.
	isControlStream bool

	// Receiving.
	isHeadResponse  bool
	receiveState    receiveState
	remainingLength int64 // body bytes that content-length still announces, or -1
	window          receiveWindow
	// discardSince is when the handler refused the rest of the request, or 0.
	discardSince time.Duration
	// errorSent is set once response headers with a status of 300 or more have been written. See receiveTruncated.
	errorSent bool

	// Sending.
	sendState  sendState
	scheduled  bool // in c.writeQueue
	sendWindow int
	queue      netio.Queue
	trailers   []stream.HeaderField // charged to the memory budget
	withheld   []byte               // see coalesceData
}

// receiveWindow is a stream's inbound flow control. Of size bytes, pendingData are delivered but not released,
// pendingUpdate are released but not yet in a WINDOW_UPDATE, and the peer may send the rest.
type receiveWindow struct {
	size, pendingData, pendingUpdate int32
	releasedBytes                    int32 // released since size last changed, capped at size+1
}

func (s *codecStream) isReceiveDone() bool { return s.receiveState >= receiveDone }

// isDiscardingInput reports whether incoming frames are withheld from the handler.
func (s *codecStream) isDiscardingInput() bool {
	return s.discardSince != 0 || s.receiveState == receiveTruncated
}

func (c *conn) addStream(s *codecStream, id uint32) {
	s.id, s.sendWindow, s.window.size = id, c.initialWindow, stream.InitialWindow
	c.streams.add(s)
}

func (s *codecStream) close() {
	c := s.c
	s.closed = true
	s.queue.Clear(c.manager)
	c.manager.AddBytes(-stream.MeasureFields(s.trailers))
	s.trailers = nil
	c.streams.remove(s)
	if c.upstream != nil && c.streams.count == 0 && !c.upstream.canAffordStream() {
		c.upstream.rotate()
	}
	if s.scheduled {
		c.writeQueue = slices.DeleteFunc(c.writeQueue, func(w *codecStream) bool { return w == s })
	}
	if c.draining && c.streams.count == 0 {
		c.out.FlushAndClose()
	}
}

// closeIfDone closes the stream if both directions have ended.
func (s *codecStream) closeIfDone() {
	switch {
	case s.sendState == sendDone && s.isReceiveDone():
		s.close()
		if s.receiveState == receiveTruncated {
			s.c.manager.Go(func() { s.handler.OnReset(stream.ResetReason{Err: errLengthMismatch}) })
		}
	case s.sendState == sendDone && s.discardSince != 0:
		s.discardSince = netio.Now() // The timeout runs from the response's last frame.
	}
}

// startDiscarding lets the queued response complete, and discards the rest of the request.
func (s *codecStream) startDiscarding() {
	s.discardSince, s.c.discarding = netio.Now(), true
	if !s.isReceiveDone() {
		s.releaseWindowLocked(int(s.window.pendingData))
	}
}

// resetDiscardedStreams resets the uploads that have exceeded discardTimeout. The caller holds the lock.
func (c *conn) resetDiscardedStreams(now time.Duration) {
	if !c.discarding {
		return
	}
	c.discarding = false
	for s := range c.streams.all {
		switch {
		case s.discardSince == 0:
		case s.sendState == sendDone && now-s.discardSince >= discardTimeout:
			s.reset(http2.ErrCodeNo)
		default:
			c.discarding = true
		}
	}
}

func (s *codecStream) reset(code http2.ErrCode) {
	s.c.sendReset(s.id, code)
	s.close()
}

// accountFrame accounts for a frame that takes size bytes from the window and has n body bytes.
func (s *codecStream) accountFrame(size, n int, end bool) (http2.ErrCode, error) {
	w := &s.window
	endState := receiveDone
	switch {
	case s.isReceiveDone():
		return http2.ErrCodeStreamClosed, errAfterEnd
	case s.receiveState == receiveHeaders:
		return http2.ErrCodeProtocol, errDataBeforeHeaders
	case size > int(w.size-w.pendingData-w.pendingUpdate):
		return http2.ErrCodeFlowControl, errWindowExceeded
	case s.remainingLength >= 0:
		s.remainingLength -= int64(n)
		truncated := end && s.remainingLength > 0
		if s.remainingLength < 0 || truncated && !s.errorSent {
			return http2.ErrCodeProtocol, errLengthMismatch
		}
		if truncated {
			endState = receiveTruncated
		}
	}
	w.pendingData += int32(size)
	switch {
	case end:
		s.receiveState = endState
		s.closeIfDone()
	case s.discardSince != 0:
		s.releaseWindowLocked(size)
	case size > n:
		s.releaseWindowLocked(size - n)
	}
	return 0, nil
}

// ReleaseWindow implements stream.Stream.
func (s *codecStream) ReleaseWindow(n int) {
	s.c.out.Lock()
	if !s.closed && !s.isReceiveDone() && s.discardSince == 0 {
		s.releaseWindowLocked(n)
	}
	s.c.out.Unlock()
}

// releaseWindowLocked batches released bytes into WINDOW_UPDATE frames of at least a quarter of the window.
// The window grows while the handler releases bytes as fast as they arrive, and shrinks when it does not.
func (s *codecStream) releaseWindowLocked(n int) {
	w := &s.window
	w.pendingData -= int32(n)
	w.pendingUpdate += int32(n)
	w.releasedBytes = min(w.releasedBytes+int32(n), w.size+1)
	if w.pendingUpdate < w.size/4 {
		return
	}
	size := w.size
	switch {
	case s.c.manager.AboveSoftLimit() || w.pendingData > size/2:
		size = max(size-w.pendingUpdate/2, stream.InitialWindow)
	case w.pendingData == 0 && w.releasedBytes > size:
		size = min(windowGrowthFactor*size, maxStreamWindow)
	}
	_ = s.c.framer.WriteWindowUpdate(s.id, uint32(w.pendingUpdate+size-w.size))
	w.pendingUpdate = 0
	if size != w.size {
		w.size, w.releasedBytes = size, 0
	}
}

// Reset implements stream.Stream.
func (s *codecStream) Reset(code http2.ErrCode) {
	s.c.out.Lock()
	switch {
	case s.closed || s.discardSince != 0:
	case code == http2.ErrCodeNo && s.sendState != sendOpen && s.c.upstream == nil:
		s.startDiscarding()
	default:
		s.c.payloadFrameCount++ // The peer's own reset may already be in flight, as when a deadline expires at both ends.
		s.reset(code)
	}
	s.c.out.Unlock()
}

// SendHeaders implements stream.Stream.
func (s *codecStream) SendHeaders(h *stream.Headers, end bool) {
	s.c.out.Lock()
	if !s.closed && s.sendState == sendOpen {
		s.errorSent = h.Status >= 300
		s.writeBlock(h, h.Fields, getBlockSize(h, h.Fields), end)
	}
	s.c.out.Unlock()
}

// SendTrailers implements stream.Stream.
func (s *codecStream) SendTrailers(fields []stream.HeaderField) {
	s.c.out.Lock()
	if len(s.withheld) > 0 && !s.closed {
		s.writeOrQueue(s.withheld, false)
		s.withheld = nil
	}
	switch {
	case s.closed || s.sendState != sendOpen:
	case s.queue.Len() == 0:
		s.writeTrailers(fields)
	default:
		s.sendState, s.trailers = sendEndQueued, slices.Clone(fields)
		s.c.manager.AddBytes(stream.MeasureFields(fields))
	}
	s.c.out.Unlock()
}

// SendData implements stream.Stream. Its result includes withheld bytes of earlier calls that were written with p.
func (s *codecStream) SendData(p []byte, end bool) (n int) {
	s.c.out.Lock()
	if !s.closed && s.sendState == sendOpen {
		if end {
			s.sendState = sendEndQueued
		}
		if s.c.upstream != nil && s.c.upstream.peer == peerTomcat {
			p = s.coalesceData(p, end)
		}
		n = s.writeOrQueue(p, end)
	}
	s.c.out.Unlock()
	return n
}

// writeOrQueue writes as much of p as possible, queues the rest, and returns the number of bytes written.
func (s *codecStream) writeOrQueue(p []byte, end bool) (n int) {
	if s.queue.Len() == 0 {
		n = s.writeData(p, end)
	}
	if n < len(p) {
		s.queue.Push(s.c.manager, p[n:])
		s.scheduleWrite()
	}
	return n
}

// scheduleWrite adds the stream to c.writeQueue if it has queued data and stream window.
func (s *codecStream) scheduleWrite() {
	if !s.scheduled && s.queue.Len() > 0 && s.sendWindow > 0 {
		s.scheduled = true
		s.c.writeQueue = append(s.c.writeQueue, s)
	}
}
