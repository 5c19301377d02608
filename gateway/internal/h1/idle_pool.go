package h1

import (
	"slices"
	"sync"
)

// maxIdleConns bounds the idle connections of one shard to one upstream.
const maxIdleConns = 1024

// idleConnPool is one shard's stack of idle connections. The most recently used is the least likely to have been closed.
type idleConnPool struct {
	mu       sync.Mutex
	idle     []*upstreamConn
	draining bool
}

// takeNewest returns the most recently used connection, or nil if that is too old for the request.
func (pool *idleConnPool) takeNewest(retryable bool) *upstreamConn {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	last := len(pool.idle) - 1
	if last < 0 || !pool.idle[last].isReusable(retryable) {
		return nil
	}
	c := pool.idle[last]
	pool.idle[last], pool.idle = nil, pool.idle[:last]
	return c
}

func (pool *idleConnPool) takeOldest() *upstreamConn {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	if len(pool.idle) == 0 {
		return nil
	}
	c := pool.idle[0]
	pool.idle = slices.Delete(pool.idle, 0, 1)
	return c
}

func (pool *idleConnPool) hasIdleConn() bool {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	return len(pool.idle) > 0
}

func (pool *idleConnPool) put(c *upstreamConn) bool {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	if pool.draining || len(pool.idle) == maxIdleConns {
		return false
	}
	pool.idle = append(pool.idle, c)
	return true
}

// remove reports whether c was idle.
func (pool *idleConnPool) remove(c *upstreamConn) bool {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	i := slices.Index(pool.idle, c)
	if i >= 0 {
		pool.idle = slices.Delete(pool.idle, i, i+1)
	}
	return i >= 0
}
