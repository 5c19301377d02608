package zoo

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/usherlb/usher/zoo/internal/driver"
	"github.com/usherlb/usher/zoo/internal/wire"
)

// maxInFlight bounds the requests in flight, including those whose callers have returned.
const maxInFlight = 4096

// session is one ZooKeeper session. It has its own zk.Conn, which may not dial again once the session has
// ended: go-zookeeper would otherwise open a new session and send queued requests in it.
type session struct {
	client       *Client
	conn         *zk.Conn
	events       <-chan zk.Event // closed once go-zookeeper's goroutines have exited
	requestSlots chan struct{}   // one element per request in flight

	ctx    context.Context // ends with the session
	cancel context.CancelFunc

	openedAt   time.Time
	lastReadAt atomic.Int64 // when the last frame arrived, as a duration since openedAt
	seenZxid   atomic.Int64 // the highest zxid in any reply

	lacksMultiRead atomic.Bool // a server does not implement multiRead
	isAuthRequired atomic.Bool // the server ended the latest connection with codeAuthRequired
	leases         leaseTable

	// Guarded by client.mu.
	connectResponse wire.Session // zero before the first handshake and after expiry
	driverConn      *driver.Conn
	lossTimer       *time.Timer
}

func (c *Client) openSession(abandoned wire.Session) (*session, error) {
	s := &session{client: c, openedAt: time.Now(), requestSlots: make(chan struct{}, maxInFlight)}
	s.ctx, s.cancel = context.WithCancel(c.ctx)
	s.leases.leaseAdded = newWakeup()
	d := &dialer{session: s, abandoned: abandoned}

	// The lock blocks go-zookeeper's callbacks until s is initialized.
	c.mu.Lock()
	defer c.mu.Unlock()
	var err error
	s.conn, s.events, err = zk.Connect(c.ensemble.servers, c.timeout,
		zk.WithHostProvider(d), zk.WithDialer(d.dial), zk.WithEventCallback(s.onEvent),
		zk.WithLogger(debugLogger{c.log}), zk.WithLogInfo(false))
	if err != nil {
		s.cancel()
		return nil, err
	}
	c.session = s
	return s, nil
}

// onEvent runs on go-zookeeper's goroutines, so it must neither block nor call go-zookeeper.
func (s *session) onEvent(event zk.Event) {
	switch {
	case event.Type != zk.EventSession:
		s.client.watches.fire(event)
	case event.State == zk.StateHasSession:
		s.onConnected(event.Server)
	case event.State == zk.StateDisconnected:
		s.onDisconnected()
	}
}

// onConnectResponse records the server's ConnectResponse, and reports whether the session is still valid.
func (s *session) onConnectResponse(response wire.Session) bool {
	c := s.client
	c.mu.Lock()
	previousID := s.connectResponse.ID
	expired := previousID != 0 && response.ID != previousID
	if expired {
		response = wire.Session{}
	}
	s.connectResponse = response
	c.mu.Unlock()
	if expired {
		s.expire("the server expired it", func() bool { return true })
	}
	return response.ID != 0 && s.ctx.Err() == nil
}

func (s *session) onConnected(server string) {
	c := s.client
	c.mu.Lock()
	if s.ctx.Err() != nil {
		c.mu.Unlock()
		return
	}
	if s.lossTimer != nil {
		s.lossTimer.Stop()
	}
	// The previous connection's watches are lost. Their subscribers are removed before any call
	// can proceed, so that subscribers on this connection are not notified.
	stale := c.watches.takeAll()
	if c.status.Session == 0 {
		c.sessionCount++
	}
	c.status.Session, c.status.Err = s.connectResponse.ID, nil
	c.status.Timeout = time.Duration(s.connectResponse.TimeoutMillis) * time.Millisecond
	c.status.Epoch++
	c.setState(Connected)
	status := c.status
	c.mu.Unlock()

	level := slog.LevelInfo
	if status.Epoch == 1 {
		level = slog.LevelDebug
	}
	c.log.Log(s.ctx, level, "connected to ZooKeeper",
		"server", server, "session", fmt.Sprintf("%#x", status.Session), "timeout", status.Timeout)
	notifyAll(stale)
}

// onDisconnected starts the loss timer. No server can report an expiry to a partitioned client,
// and a server that lost its data never does.
func (s *session) onDisconnected() {
	c := s.client
	c.mu.Lock()
	if s.ctx.Err() != nil || c.status.State != Connected {
		c.mu.Unlock()
		return
	}
	c.setState(Suspended)
	epoch := c.status.Epoch
	idleTime := time.Since(s.openedAt) - time.Duration(s.lastReadAt.Load())
	s.lossTimer = time.AfterFunc(c.status.Timeout-idleTime, func() {
		s.expire("no server answered within the session timeout", func() bool { return c.status.Epoch == epoch })
	})
	c.mu.Unlock()
	c.log.Warn("connection to ZooKeeper lost; reconnecting")
}

// expire ends the session if shouldExpire, which is called under client.mu, returns true.
func (s *session) expire(reason string, shouldExpire func() bool) {
	c := s.client
	c.mu.Lock()
	if s.ctx.Err() != nil || !shouldExpire() {
		c.mu.Unlock()
		return
	}
	id := c.status.Session
	c.status.Session = 0
	c.setState(Lost)
	stale := c.watches.takeAll()
	s.leases.close(ErrSessionLost)
	s.cancel()
	driverConn := s.driverConn
	c.mu.Unlock()

	_ = driverConn.Close() // It may be closed already.
	c.log.Warn("ZooKeeper session lost; opening another", "session", fmt.Sprintf("%#x", id), "reason", reason)
	notifyAll(stale)
}

// OnConnectError records the error of a failed connection attempt.
func (s *session) OnConnectError(err error) {
	c := s.client
	c.mu.Lock()
	if s.ctx.Err() != nil {
		c.mu.Unlock()
		return
	}
	first := c.status.Err == nil
	c.status.Err = err
	c.notifyStatusChange()
	c.mu.Unlock()
	if first {
		c.log.Warn("cannot reach ZooKeeper; retrying", "error", err)
	}
}

func (s *session) getConnectResponse() wire.Session {
	s.client.mu.Lock()
	defer s.client.mu.Unlock()
	return s.connectResponse
}

// close releases a session that has ended. If it is still connected, it is also closed on the server.
func (s *session) close() {
	s.conn.Close()
	s.client.mu.Lock()
	driverConn, timer := s.driverConn, s.lossTimer
	s.client.mu.Unlock()
	if timer != nil {
		timer.Stop()
	}
	if driverConn != nil {
		_ = driverConn.Close() // It may be closed already.
	}
	for range s.events {
	}
	for range maxInFlight {
		s.requestSlots <- struct{}{}
	}
}

// debugLogger logs go-zookeeper's messages at debug level, because they repeat on every attempt.
type debugLogger struct{ log *slog.Logger }

func (l debugLogger) Printf(format string, args ...any) {
	l.log.Debug("go-zookeeper: " + fmt.Sprintf(format, args...))
}
