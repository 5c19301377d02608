package provider

import (
	"context"
	"crypto/tls"
	"net"
	"slices"
	"sync"
	"sync/atomic"
)

// listener tracks the connections that it has accepted.
type listener struct {
	net.Listener
	openCtx    context.Context // is canceled by Close, which is a stopping server's first step
	markClosed context.CancelFunc

	mu    sync.Mutex
	conns []net.Conn // each a *net.TCPConn or a *trackedConn; some may be closed
	// tlsConns holds the TLS connections whose close only the server can report. It is nil unless the server calls releaseConn.
	tlsConns map[net.Conn]*trackedConn
}

func newListener(inner net.Listener) *listener {
	l := &listener{Listener: inner}
	l.openCtx, l.markClosed = context.WithCancel(context.Background())
	return l
}

// Accept returns TCP connections unwrapped, because only on those does grpc-go
// set TCP_USER_TIMEOUT and release the read buffer while they are idle.
// TLS connections are not wrapped either, because net/http recognises them by type.
func (l *listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	tracked := conn
	tlsConn, isTLS := conn.(*tls.Conn)
	if isTLS {
		tracked = tlsConn.NetConn()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, ok := tracked.(*net.TCPConn); !ok {
		wrapped := &trackedConn{Conn: conn}
		tracked = wrapped
		if isTLS && l.tlsConns != nil {
			l.tlsConns[conn] = wrapped
		} else {
			conn = wrapped
		}
	}
	if len(l.conns) == cap(l.conns) {
		// Doubling the capacity keeps the amortized cost of the sweep constant per connection.
		l.conns = slices.DeleteFunc(l.conns, isClosed)
		l.conns = slices.Grow(l.conns, len(l.conns))
	}
	l.conns = append(l.conns, tracked)
	return conn, nil
}

// releaseConn records that the server has closed or hijacked conn.
func (l *listener) releaseConn(conn net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if wrapped := l.tlsConns[conn]; wrapped != nil {
		wrapped.closed.Store(true)
		delete(l.tlsConns, conn)
	}
}

func (l *listener) Close() error {
	l.markClosed()
	return l.Listener.Close()
}

// countConnections returns the number of open connections.
func (l *listener) countConnections() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.conns = slices.DeleteFunc(l.conns, isClosed)
	return len(l.conns)
}

func (l *listener) closeConnections() {
	l.mu.Lock()
	conns := l.conns
	l.conns = nil
	l.mu.Unlock()
	for _, conn := range conns {
		conn.Close()
	}
}

// isClosed reports whether this side has closed conn. It makes no system call.
func isClosed(conn net.Conn) bool {
	if tcp, ok := conn.(*net.TCPConn); ok {
		raw, err := tcp.SyscallConn()
		return err != nil || raw.Control(func(uintptr) {}) != nil
	}
	return conn.(*trackedConn).closed.Load()
}

type trackedConn struct {
	net.Conn
	closed atomic.Bool
}

func (c *trackedConn) Close() error {
	c.closed.Store(true)
	return c.Conn.Close()
}
