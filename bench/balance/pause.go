//go:build linux

package main

import (
	"io"
	"net"
	"sync"
	"sync/atomic"

	"github.com/usherlb/usher/bench/internal/proc"
)

// listener counts a server's connections, and blocks their traffic while the server is paused.
type listener struct {
	net.Listener
	worker   *worker
	accepted atomic.Int64
	// sidecarAddress is where clients connect if the server is behind `usher run`.
	sidecarAddress string
}

func listen(w *worker) (*listener, error) {
	lis, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	return &listener{Listener: lis, worker: w}, nil
}

func (l *listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	l.accepted.Add(1)
	if len(l.worker.pauses) == 0 {
		return conn, nil
	}
	return pausableConn{conn, l.worker}, nil
}

// countClients returns how many clients have connected to the server, or to its sidecar.
func (l *listener) countClients() (int, error) {
	if l.sidecarAddress != "" {
		return proc.CountConnections(l.sidecarAddress)
	}
	return int(l.accepted.Load()), nil
}

// relayTo forwards connections to target until l is closed and they have ended.
func (l *listener) relayTo(target string) {
	var copies sync.WaitGroup
	defer copies.Wait()
	for {
		clientConn, err := l.Accept()
		if err != nil {
			return
		}
		serverConn, err := net.Dial("tcp", target)
		if err != nil {
			clientConn.Close()
			continue
		}
		for _, pair := range [][2]net.Conn{{clientConn, serverConn}, {serverConn, clientConn}} {
			copies.Go(func() {
				_, _ = io.Copy(pair[0], pair[1]) // Either end sees a failure as a close.
				pair[0].Close()
			})
		}
	}
}

type pausableConn struct {
	net.Conn
	worker *worker
}

func (c pausableConn) Read(b []byte) (int, error) {
	defer c.waitForResume()
	return c.Conn.Read(b)
}

func (c pausableConn) Write(b []byte) (int, error) {
	c.waitForResume()
	return c.Conn.Write(b)
}

func (c pausableConn) waitForResume() {
	now := c.worker.clock.now()
	sleep(c.worker.getFinishTime(now, 0) - now)
}
