package stream

import (
	"context"
	"net"
)

// Dialer opens a connection to one upstream endpoint.
type Dialer func(context.Context) (net.Conn, error)

// Transport is the connection pool of one upstream endpoint.
type Transport interface {
	// Open starts a request without blocking, and dials if necessary. Requests on different shards
	// prefer different connections, and so rarely share a lock. If it fails, nothing was sent.
	Open(shard int, h *Headers, end bool, handler Handler) (Stream, error)
	// Connect returns nil once there is a connection that accepts requests.
	Connect(ctx context.Context) error
	// Lost signals that Connect should be called again.
	Lost() <-chan struct{}
	// Drain closes each connection once its requests have finished.
	Drain()
}
