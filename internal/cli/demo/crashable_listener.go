package demo

import (
	"context"
	"net"
)

// crashableListener closes its socket and connections on crash, but blocks Accept until Close. The server
// keeps running, so its registration remains, like that of a killed process until its session expires.
type crashableListener struct {
	net.Listener
	crashed, closed   context.Context
	crash, markClosed context.CancelFunc
}

func newCrashableListener(lis net.Listener) *crashableListener {
	l := &crashableListener{Listener: lis}
	l.crashed, l.crash = context.WithCancel(context.Background())
	l.closed, l.markClosed = context.WithCancel(context.Background())
	context.AfterFunc(l.crashed, func() { lis.Close() })
	return l
}

func (l *crashableListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		if l.crashed.Err() != nil {
			<-l.closed.Done()
		}
		return nil, err
	}
	return &crashableConn{conn, context.AfterFunc(l.crashed, func() { conn.Close() })}, nil
}

func (l *crashableListener) Close() error {
	l.markClosed()
	return l.Listener.Close()
}

type crashableConn struct {
	net.Conn
	unregister func() bool
}

func (c *crashableConn) Close() error {
	c.unregister()
	return c.Conn.Close()
}
