package load

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"math"
	"net"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

const (
	activeBufferBytes = 32 << 10
	idleBufferBytes   = 512

	// HTTP/2's initial values.
	initialWindow   = 65535
	maxFrameSize    = 16384
	headerTableSize = 4096

	// receiveWindow is so large that the generator never applies backpressure to a proxy.
	receiveWindow = 1 << 30
)

// conn is a gRPC client connection that one goroutine drives. It handles all
// the frames that it has read, then flushes the resulting output in one write.
type conn struct {
	socket  net.Conn
	in      *bufio.Reader
	out     *bufio.Writer
	framer  *http2.Framer
	encoder *hpack.Encoder
	block   bytes.Buffer // encoder's output

	address string
	shape   Shape
	message []byte

	nextID        uint32
	calls         map[uint32]*call
	sendWindow    int
	streamWindow  int // the send window of a new stream
	pendingUpdate int // bytes received and not yet returned to the window

	// The current run.
	path      string
	endTime   time.Time
	now       time.Time
	latencies []time.Duration
}

func dial(ctx context.Context, address string, s Shape, buffer int) (*conn, error) {
	dialer := net.Dialer{Timeout: gracePeriod}
	socket, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	c := &conn{
		socket: socket, address: address, shape: s, message: encodeGRPCMessage(s.Size),
		nextID: 1, calls: map[uint32]*call{}, sendWindow: initialWindow, streamWindow: initialWindow,
	}
	if s.TLS {
		socket = tls.Client(socket, &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"h2"}, MinVersion: tls.VersionTLS13})
	}
	c.in, c.out = bufio.NewReaderSize(socket, buffer), bufio.NewWriterSize(socket, buffer)
	c.encoder = hpack.NewEncoder(&c.block)
	c.framer = http2.NewFramer(c.out, c.in)
	c.framer.SetReuseFrames()
	c.framer.ReadMetaHeaders = hpack.NewDecoder(headerTableSize, nil)

	// Here and below, the writer keeps its first error for Flush.
	_, _ = c.out.WriteString(http2.ClientPreface)
	_ = c.framer.WriteSettings(
		http2.Setting{ID: http2.SettingEnablePush, Val: 0},
		http2.Setting{ID: http2.SettingInitialWindowSize, Val: receiveWindow},
	)
	_ = c.framer.WriteWindowUpdate(0, receiveWindow-initialWindow)
	return c, nil
}

func (c *conn) close() { c.socket.Close() }

// runCalls keeps shape.Streams calls in flight until the time until, and makes each at least once.
func (c *conn) runCalls(ctx context.Context, path string, until time.Time) ([]time.Duration, error) {
	defer context.AfterFunc(ctx, c.close)()
	if err := c.socket.SetDeadline(until.Add(gracePeriod)); err != nil {
		return nil, err
	}
	c.path, c.endTime, c.now, c.latencies = path, until, time.Now(), nil
	for range c.shape.Streams {
		c.startCall()
	}
	for len(c.calls) > 0 {
		if !c.hasBufferedFrame() {
			if err := c.out.Flush(); err != nil {
				return nil, err
			}
		}
		frame, err := c.framer.ReadFrame()
		if err != nil {
			return nil, fmt.Errorf("read with %d calls in flight: %w", len(c.calls), err)
		}
		c.now = time.Now()
		if err := c.handleFrame(frame); err != nil {
			return nil, err
		}
	}
	return c.latencies, c.out.Flush()
}

// hasBufferedFrame reports whether a whole frame can be read without waiting.
func (c *conn) hasBufferedFrame() bool {
	const headerSize = 9
	b, _ := c.in.Peek(c.in.Buffered())
	return len(b) >= headerSize && len(b) >= headerSize+(int(b[0])<<16|int(b[1])<<8|int(b[2]))
}

func (c *conn) handleFrame(frame http2.Frame) error {
	call := c.calls[frame.Header().StreamID]
	switch f := frame.(type) {
	case *http2.SettingsFrame:
		if !f.IsAck() {
			return c.applySettings(f)
		}
	case *http2.PingFrame:
		if !f.IsAck() {
			_ = c.framer.WritePing(true, f.Data)
		}
	case *http2.GoAwayFrame:
		return fmt.Errorf("GOAWAY %v %s", f.ErrCode, f.DebugData())
	case *http2.RSTStreamFrame:
		if call != nil {
			return fmt.Errorf("call reset with %v", f.ErrCode)
		}
	case *http2.WindowUpdateFrame:
		if f.StreamID == 0 {
			c.sendWindow += int(f.Increment)
			c.resumeCalls()
		} else if call != nil {
			call.sendWindow += int(f.Increment)
			c.sendQueued(call)
		}
	case *http2.MetaHeadersFrame:
		if call == nil {
			return fmt.Errorf("headers on stream %d, which is not open", f.StreamID)
		}
		return c.receiveHeaders(call, f)
	case *http2.DataFrame:
		if call == nil {
			return fmt.Errorf("data on stream %d, which is not open", f.StreamID)
		}
		c.returnWindow(0, &c.pendingUpdate, f.Length)
		c.returnWindow(call.id, &call.pendingUpdate, f.Length)
		return c.receiveData(call, f)
	}
	return nil
}

func (c *conn) applySettings(f *http2.SettingsFrame) error {
	if limit, ok := f.Value(http2.SettingMaxConcurrentStreams); ok && int64(limit) < int64(c.shape.Streams) {
		return fmt.Errorf("only %d concurrent streams are allowed, expected %d", limit, c.shape.Streams)
	}
	if size, ok := f.Value(http2.SettingHeaderTableSize); ok {
		c.encoder.SetMaxDynamicTableSize(size)
	}
	_ = c.framer.WriteSettingsAck()
	if size, ok := f.Value(http2.SettingInitialWindowSize); ok {
		window := int(min(size, math.MaxInt32))
		for _, call := range c.calls {
			call.sendWindow += window - c.streamWindow
		}
		c.streamWindow = window
		c.resumeCalls()
	}
	return nil
}

// resumeCalls sends the data that was blocked on flow control.
func (c *conn) resumeCalls() {
	for _, call := range c.calls {
		c.sendQueued(call)
	}
}

func (c *conn) returnWindow(id uint32, pendingUpdate *int, received uint32) {
	*pendingUpdate += int(received)
	if *pendingUpdate >= receiveWindow/2 {
		_ = c.framer.WriteWindowUpdate(id, uint32(*pendingUpdate))
		*pendingUpdate = 0
	}
}
