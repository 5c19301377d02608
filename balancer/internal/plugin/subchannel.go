package plugin

import (
	"sync"
	"sync/atomic"
	"time"

	grpcbalancer "google.golang.org/grpc/balancer"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/resolver"

	"github.com/usherlb/usher/internal/pool"
)

// subchannel keeps one endpoint connected. A SubConn's backoff grows to two minutes and cannot be reset, so a
// SubConn that fails is replaced.
type subchannel struct {
	balancer *usherBalancer
	endpoint *pool.Endpoint
	subConn  atomic.Pointer[grpcbalancer.SubConn] // the latest, for picks

	mu          sync.Mutex
	redialTimer *time.Timer // set from a failure until the next SubConn exists
	closed      bool
}

func (b *usherBalancer) newSubchannel(endpoint *pool.Endpoint) pool.Subchannel {
	c := &subchannel{balancer: b, endpoint: endpoint}
	c.connect()
	return c
}

func (c *subchannel) connect() {
	var sc grpcbalancer.SubConn
	//nolint:staticcheck // only passing several addresses is deprecated
	sc, err := c.balancer.cc.NewSubConn([]resolver.Address{{Addr: c.endpoint.Address()}}, grpcbalancer.NewSubConnOptions{
		StateListener: func(s grpcbalancer.SubConnState) { c.onStateChange(sc, s) },
	})
	if err != nil {
		return // NewSubConn fails only while gRPC closes the balancer.
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		sc.Shutdown()
		return
	}
	c.redialTimer = nil
	c.subConn.Store(&sc)
	sc.Connect()
}

func (c *subchannel) onStateChange(sc grpcbalancer.SubConn, s grpcbalancer.SubConnState) {
	c.mu.Lock()
	current := !c.closed && c.redialTimer == nil && sc == *c.subConn.Load()
	c.mu.Unlock()
	if !current {
		return
	}
	switch s.ConnectivityState {
	case connectivity.Ready:
		c.endpoint.SetReady()
	case connectivity.Idle:
		c.endpoint.SetConnecting()
		sc.Connect()
	case connectivity.TransientFailure:
		delay := c.endpoint.SetDown(s.ConnectionError)
		sc.Shutdown()
		c.connectAfter(delay)
	case connectivity.Connecting, connectivity.Shutdown:
	}
}

func (c *subchannel) connectAfter(delay time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return
	}
	c.balancer.tasks.Add(1)
	c.redialTimer = time.AfterFunc(delay, func() {
		defer c.balancer.tasks.Done()
		c.connect()
	})
}

// Close lets calls in flight finish: gRPC drains a SubConn that is shut down.
func (c *subchannel) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	if c.redialTimer != nil {
		isStopped := c.redialTimer.Stop()
		if isStopped {
			c.balancer.tasks.Done()
		}
	} else if sc := c.subConn.Load(); sc != nil {
		(*sc).Shutdown()
	}
}
