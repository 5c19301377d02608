// Package driver adds to go-zookeeper what it has no option for, by intercepting the frames on its connection.
//
// [Dial] and [NewConn] give go-zookeeper a [Conn]. A Conn bounds the handshake and reports its result, sends
// pings, sets watch flags, rejects an oversized reply without closing the connection, and carries the
// operations of [ReadAndWatch], which go-zookeeper does not implement.
package driver

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/usherlb/usher/zoo/internal/wire"
)

const (
	// MaxReplySize is the size limit of a reply. A larger one fails its request with zk.ErrNothing.
	MaxReplySize = 64 << 20

	lengthSize      = 4
	replyHeaderSize = 16 // xid, zxid, error code
	readBufferSize  = 64 << 10

	// codeOversized replaces a reply above MaxReplySize. go-zookeeper maps it to ErrNothing; no server sends it.
	codeOversized = -117
)

// ErrInvalidResponse means that the peer does not follow ZooKeeper's protocol.
var ErrInvalidResponse = errors.New("invalid ZooKeeper response")

// Session is the owner of a Conn. The Conn calls it without holding a lock, from go-zookeeper's
// goroutines or from the ping timer, so its methods must not call go-zookeeper.
type Session interface {
	// OnHandshake receives the ConnectResponse before go-zookeeper does. It has exclusive
	// use of conn, for [Authenticate]. An error fails the handshake.
	OnHandshake(conn io.ReadWriter, response wire.Session) error
	// OnConnectError receives the error of a failed handshake.
	OnConnectError(err error)
	// OnReplyHeader receives the header of every reply and event. An error closes the connection.
	OnReplyHeader(zxid int64, code int32) error
	// OnFrame is called for every frame that is passed to go-zookeeper.
	OnFrame()
	// OnRawOpUnimplemented is called if the server does not implement an operation of [ReadAndWatch].
	OnRawOpUnimplemented()
	// HasDataSubscribers reports whether an exists or getData request for path should set a watch.
	HasDataSubscribers(path []byte) bool
	// HasChildSubscribers reports whether a getChildren request for path should set a watch.
	HasChildSubscribers(path []byte) bool
	// HasLeases reports whether pings should be sent at the higher rate that leases need.
	HasLeases() bool
}

// Conn is the connection that go-zookeeper reads and writes. It inspects and rewrites the frames.
type Conn struct {
	net.Conn
	session   Session
	server    string
	reader    *bufio.Reader
	rawOps    rawOpShim
	dialedAt  time.Time
	heartbeat Heartbeat

	isEstablished  bool   // set before go-zookeeper starts its reader and writer
	injected       []byte // bytes that Read returns before any more from reader
	remainingBytes int    // of the current frame, to pass through unchanged
}

// NewConn wraps conn, which [Dial] has connected to server, for session.
func NewConn(conn net.Conn, server string, session Session) *Conn {
	return &Conn{Conn: conn, session: session, server: server, dialedAt: time.Now(), reader: bufio.NewReaderSize(conn, readBufferSize)}
}

// Heartbeat returns the connection's heartbeat, which starts after the handshake.
func (c *Conn) Heartbeat() *Heartbeat { return &c.heartbeat }

// SetReadDeadline keeps Dial's deadline during the handshake, for which
// go-zookeeper would wait nearly seven session timeouts.
func (c *Conn) SetReadDeadline(deadline time.Time) error {
	if !c.isEstablished {
		return nil
	}
	return c.Conn.SetReadDeadline(deadline)
}

// Write takes one complete request, as go-zookeeper sends them. A failure closes the connection and is
// reported only by Read: if Write returned it, go-zookeeper would complete the request twice.
func (c *Conn) Write(frame []byte) (int, error) {
	request := frame
	if c.isEstablished {
		xid := wire.NewDecoder(frame[lengthSize:]).Int32()
		if xid == pingXid {
			return len(frame), nil // The heartbeat sends its own pings.
		}
		c.setWatchFlag(frame)
		request = c.rawOps.unwrapRequest(frame)
	}
	if _, err := c.Conn.Write(request); err != nil {
		_ = c.Close()
	}
	return len(frame), nil
}

// setWatchFlag makes a read set a watch if its path has subscribers. go-zookeeper's own watch calls are not used,
// because each retains a channel until the node changes and cannot be cancelled. It reports the events regardless.
func (c *Conn) setWatchFlag(frame []byte) {
	const opOffset, pathOffset = 8, 16 // length, xid, op, path length, path, flag
	flagOffset := len(frame) - 1
	var hasSubscribers bool
	switch wire.NewDecoder(frame[opOffset:]).Int32() {
	case wire.OpExists, wire.OpGetData:
		hasSubscribers = c.session.HasDataSubscribers(frame[pathOffset:flagOffset])
	case wire.OpGetChildren2:
		hasSubscribers = c.session.HasChildSubscribers(frame[pathOffset:flagOffset])
	}
	if hasSubscribers {
		frame[flagOffset] = 1
	}
}

// Read returns the server's frames, rewritten where necessary.
func (c *Conn) Read(p []byte) (int, error) {
	if len(c.injected) == 0 && c.remainingBytes == 0 {
		startFrame := c.readReplyHeader
		if !c.isEstablished {
			startFrame = c.completeHandshake
		}
		if err := startFrame(); err != nil {
			return 0, err
		}
		c.session.OnFrame()
	}
	if len(c.injected) > 0 {
		n := copy(p, c.injected)
		c.injected = c.injected[n:]
		return n, nil
	}
	n, err := c.reader.Read(p[:min(len(p), c.remainingBytes)])
	c.remainingBytes -= n
	return n, err
}

func (c *Conn) completeHandshake() error {
	response, err := readConnectResponse(c.reader)
	if err == nil {
		err = c.session.OnHandshake(bufferedConn{c.reader, c.Conn}, response)
	}
	if err != nil {
		err = fmt.Errorf("handshake with %s: %w", c.server, err)
		c.session.OnConnectError(err)
		return err
	}
	c.heartbeat.start(c.Conn, c.session.HasLeases, c.dialedAt, time.Duration(response.TimeoutMillis)*time.Millisecond)
	c.isEstablished, c.injected = true, wire.ConnectResponse(response).Frame()
	return nil
}

// bufferedConn reads through a Conn's buffer and writes directly to its socket.
type bufferedConn struct {
	io.Reader
	io.Writer
}

// readReplyHeader inspects the next frame, and sets injected and remainingBytes for it.
func (c *Conn) readReplyHeader() error {
	header, err := c.reader.Peek(lengthSize + replyHeaderSize)
	if err != nil {
		return err
	}
	decoder := wire.NewDecoder(header)
	size, xid, zxid, code := int(decoder.Int32()), decoder.Int32(), decoder.Int64(), decoder.Int32()
	if size < replyHeaderSize {
		return fmt.Errorf("%w: frame length %d is below %d", ErrInvalidResponse, size, replyHeaderSize)
	}
	if err := c.session.OnReplyHeader(zxid, code); err != nil {
		return err
	}
	if xid == pingXid {
		c.heartbeat.onPingAck()
	}
	rawOpHeader := c.rawOps.wrapReplyHeader(size, xid, zxid, code)
	if rawOpHeader != nil && code == codeUnimplemented {
		c.session.OnRawOpUnimplemented()
	}
	switch {
	case size > MaxReplySize:
		_, err = c.reader.Discard(lengthSize + size)
		if err == nil {
			c.injected = wire.Record{}.Int32(xid).Int64(zxid).Int32(codeOversized).Frame()
		}
	case rawOpHeader != nil:
		c.injected, c.remainingBytes = rawOpHeader, size-replyHeaderSize
		_, err = c.reader.Discard(len(header))
	default:
		c.remainingBytes = lengthSize + size
	}
	return err
}
