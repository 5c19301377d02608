package h1

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/usherlb/usher/gateway/internal/netio"
	"github.com/usherlb/usher/gateway/internal/stream"
)

// Transport is the HTTP/1.1 connection pool of one upstream endpoint. It implements stream.Transport.
type Transport struct {
	// OnIdleClose, if set before the first request, is called when the upstream closes an idle connection. It must not block.
	OnIdleClose func()

	manager *netio.ConnManager
	dial    stream.Dialer
	lost    chan struct{}
	shards  []idleConnPool
	// private is set if the connections carry one client's authentication, which a new connection would lack.
	private bool

	observedTimeout observedTimeout
	// unansweredCount is the number of connections that have not had their first response.
	unansweredCount atomic.Int32
	// concurrent is set once the upstream has responded on a new connection while another was idle.
	concurrent atomic.Bool
}

// NewTransport returns a Transport that has not dialled yet.
func NewTransport(manager *netio.ConnManager, dial stream.Dialer) *Transport {
	return &Transport{manager: manager, dial: dial, lost: make(chan struct{}, 1), shards: make([]idleConnPool, manager.ShardCount)}
}

// NewSingleUseTransport returns a Transport that closes each connection after one request.
func NewSingleUseTransport(manager *netio.ConnManager, dial stream.Dialer) *Transport {
	t := NewTransport(manager, dial)
	t.Drain()
	return t
}

// NewPrivate returns a Transport to the same upstream for the requests of one downstream connection.
// It has only shard 0, keeps idle connections for Limits.IdleTimeout, and signals on t's Lost.
func (t *Transport) NewPrivate() *Transport {
	private := &Transport{manager: t.manager, dial: t.dial, lost: t.lost, shards: make([]idleConnPool, 1), private: true}
	private.concurrent.Store(true)
	return private
}

// Open implements stream.Transport. It takes an idle connection of another shard before it dials,
// since that connection may occupy the upstream's only thread.
func (t *Transport) Open(shard int, h *stream.Headers, end bool, handler stream.Handler) (stream.Stream, error) {
	destination := &t.shards[shard]
	if s := t.reuseConn(destination, destination, h, end, handler); s != nil {
		return s, nil
	}
	// Increment first, so that a connection that becomes idle after the search sees this request waiting.
	t.unansweredCount.Add(1)
	for i := range t.shards {
		if s := t.reuseConn(&t.shards[(shard+i)%len(t.shards)], destination, h, end, handler); s != nil {
			t.unansweredCount.Add(-1)
			return s, nil
		}
	}
	t.closeOldestIdleConn(shard) // It is too old for this request, and the new connection replaces it.

	ctx, cancel := context.WithTimeout(context.Background(), t.manager.Limits.ConnectTimeout)
	c := &upstreamConn{transport: t, cancel: cancel}
	c.pool.Store(destination)
	c.init(t.manager, c)
	s := c.openStream(h, end, handler)
	t.manager.Go(func() { c.run(ctx) })
	return s, nil
}

// reuseConn starts a request on an idle connection of source, which moves to destination. It returns nil if none is reusable.
func (t *Transport) reuseConn(source, destination *idleConnPool, h *stream.Headers, end bool, handler stream.Handler) *codecStream {
	for {
		c := source.takeNewest(h.Retryable)
		if c == nil {
			return nil
		}
		if source != destination {
			c.pool.Store(destination)
		}
		if s := c.openStream(h, end, handler); s != nil {
			return s
		}
	}
}

func (t *Transport) closeOldestIdleConn(firstShard int) {
	for i := range t.shards {
		if c := t.shards[(firstShard+i)%len(t.shards)].takeOldest(); c != nil {
			c.Drain()
			return
		}
	}
}

// recordFirstResponse records that a new connection has received a response.
func (t *Transport) recordFirstResponse() {
	t.unansweredCount.Add(-1)
	for i := 0; i < len(t.shards) && !t.concurrent.Load(); i++ {
		if t.shards[i].hasIdleConn() {
			t.concurrent.Store(true)
		}
	}
}

// mayBeBlocked reports whether a request may be waiting for a single-threaded upstream to finish with another connection.
func (t *Transport) mayBeBlocked() bool { return !t.concurrent.Load() && t.unansweredCount.Load() > 0 }

// blockedTimeout is how long an idle connection stays open while mayBeBlocked holds.
const blockedTimeout = 50 * time.Millisecond

// scheduleUnblock closes c after blockedTimeout if it is idle and mayBeBlocked still holds.
func (t *Transport) scheduleUnblock(c *upstreamConn) {
	time.AfterFunc(blockedTimeout, func() {
		if t.mayBeBlocked() {
			c.closeIfIdle()
		}
	})
}

// Connect implements stream.Transport. It closes the connection, which could block a single-threaded server.
func (t *Transport) Connect(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, t.manager.Limits.ConnectTimeout)
	defer cancel()
	nc, err := t.dial(ctx)
	if err == nil {
		netio.CloseNow(nc)
	}
	return err
}

// Lost implements stream.Transport. It signals when a dial fails, unless the error is local.
func (t *Transport) Lost() <-chan struct{} { return t.lost }

// Drain implements stream.Transport.
func (t *Transport) Drain() {
	for i := range t.shards {
		pool := &t.shards[i]
		pool.mu.Lock()
		idle := pool.idle
		pool.idle, pool.draining = nil, true
		pool.mu.Unlock()
		for _, c := range idle {
			c.Drain()
		}
	}
}
