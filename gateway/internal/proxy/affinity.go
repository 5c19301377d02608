package proxy

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/usherlb/usher/gateway/internal/cluster"
	"github.com/usherlb/usher/gateway/internal/netio"
	"github.com/usherlb/usher/gateway/internal/stream"
	"github.com/usherlb/usher/internal/pool"
)

// maxBindings bounds the endpoints to which one client connection has private connections.
const maxBindings = 16

// connectionAffinity holds the upstream connections that belong to one client connection, because
// the client has authenticated on them. An upstream attributes every later request on them to that user.
type connectionAffinity struct {
	hasBindings atomic.Bool // lets most requests skip mu
	mu          sync.Mutex  // acquired after an exchange's mutex
	bindings    []binding   // the newest is last
}

// binding is a client connection's private transport to one endpoint.
type binding struct {
	subchannel *cluster.Subchannel
	transport  stream.Transport
}

// getEndpoint returns the endpoint of target that the client connection was last bound to, or nil.
func (a *connectionAffinity) getEndpoint(target *cluster.Cluster) *pool.Endpoint {
	if !a.hasBindings.Load() {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, b := range slices.Backward(a.bindings) {
		if b.subchannel.Cluster() == target {
			return b.subchannel.Endpoint()
		}
	}
	return nil
}

// acquireTransport returns the private transport to the endpoint of subchannel, and creates it if headers
// authenticate the connection. It returns nil if the request can use a shared connection.
func (a *connectionAffinity) acquireTransport(connManager *netio.ConnManager, subchannel *cluster.Subchannel, headers *stream.Headers) stream.Transport {
	authenticates := headers.AuthenticatesConnection()
	if !authenticates && !a.hasBindings.Load() {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if i := slices.IndexFunc(a.bindings, func(b binding) bool { return b.subchannel == subchannel }); i >= 0 {
		b := a.bindings[i]
		a.bindings = append(slices.Delete(a.bindings, i, i+1), b)
		return b.transport
	}
	if !authenticates {
		return nil
	}
	if len(a.bindings) == maxBindings {
		connManager.Go(a.bindings[0].transport.Drain) // Drain may call a stream.Handler, and the caller holds an exchange's mutex.
		a.bindings = slices.Delete(a.bindings, 0, 1)
	}
	transport := subchannel.NewPrivateTransport()
	a.bindings = append(a.bindings, binding{subchannel: subchannel, transport: transport})
	a.hasBindings.Store(true)
	return transport
}

// close drains the private transports. The client connection's requests have ended.
func (a *connectionAffinity) close() {
	a.mu.Lock()
	bindings := a.bindings
	a.bindings = nil
	a.mu.Unlock()
	for _, b := range bindings {
		b.transport.Drain()
	}
}
