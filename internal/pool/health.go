package pool

import (
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	protobuf "google.golang.org/protobuf/proto"

	"github.com/usherlb/usher/registry"
)

const (
	// initialHealthTimeout is how long calls wait for a new endpoint's first health status.
	initialHealthTimeout = int64(250 * time.Millisecond)
	// namedHealthTimeout replaces initialHealthTimeout if Config.NamedHealth is set.
	namedHealthTimeout    = int64(5 * time.Second)
	healthWatchRetryDelay = int64(time.Second)
)

var errNotServing = errors.New("its health status is NOT_SERVING")

// health tracks an endpoint's gRPC health status. Only NOT_SERVING is unhealthy, unless Config.NamedHealth is set.
// A server that lacks the health service, or denies access to it, counts as healthy. pool.mu guards it.
type health struct {
	watch          *healthWatch
	nextWatchAt    int64 // when to open the next watch on this connection
	statusDeadline int64 // until when calls wait for the first status; 0 if they do not
	notServing     bool
}

// awaitHealthStatus excludes ep from picks until its first health status or a timeout.
func (ep *Endpoint) awaitHealthStatus(now int64) {
	ep.health.statusDeadline = now + initialHealthTimeout
	if ep.pool.cfg.NamedHealth {
		ep.health.statusDeadline = now + namedHealthTimeout
	}
}

func (ep *Endpoint) reconcileHealth(now int64, connected bool) {
	h := &ep.health
	if !connected || ep.key.protocol != registry.ProtocolGRPC {
		if h.watch != nil {
			h.watch.stream.Close()
		}
		h.watch, h.nextWatchAt = nil, 0
		if connected {
			h.statusDeadline = 0
		}
		return
	}
	if h.watch == nil && now >= h.nextWatchAt {
		w := &healthWatch{endpoint: ep}
		w.stream = ep.Subchannel().Open(healthpb.Health_Watch_FullMethodName, w)
		if w.stream != nil {
			h.watch = w
			w.stream.Send(true)
		} else {
			h.nextWatchAt, h.statusDeadline = now+healthWatchRetryDelay, 0
		}
	}
	if h.watch == nil {
		ep.pool.scheduleReconcile(h.nextWatchAt)
	}
	if h.statusDeadline > now {
		ep.pool.scheduleReconcile(h.statusDeadline)
	} else {
		h.statusDeadline = 0
	}
}

// healthWatch is the StreamHandler of one grpc.health.v1.Health/Watch call.
type healthWatch struct {
	endpoint *Endpoint
	stream   Stream
}

func (w *healthWatch) OnMessage(encoded []byte) {
	var reply healthpb.HealthCheckResponse
	err := protobuf.Unmarshal(encoded, &reply)
	isUnknown := w.endpoint.pool.cfg.NamedHealth && reply.Status != healthpb.HealthCheckResponse_SERVING
	notServing := err == nil && (reply.Status == healthpb.HealthCheckResponse_NOT_SERVING || isUnknown)
	w.endpoint.updateState(func(int64) bool {
		h := &w.endpoint.health
		if h.watch != w {
			return false
		}
		h.notServing, h.statusDeadline = notServing, 0
		return true
	})
}

func (w *healthWatch) OnEnd(code codes.Code) {
	w.endpoint.updateState(func(now int64) bool {
		h := &w.endpoint.health
		if h.watch != w {
			return false
		}
		h.watch, h.statusDeadline, h.nextWatchAt = nil, 0, now+healthWatchRetryDelay
		if isPermanentError(code) || code == codes.OK && !h.notServing {
			h.notServing, h.nextWatchAt = false, never
		}
		return true
	})
}

// isPermanentError reports whether a control call that ended with code would fail again if it were retried.
func isPermanentError(code codes.Code) bool {
	switch code {
	case codes.OK, codes.Canceled, codes.Unavailable, codes.DeadlineExceeded, codes.ResourceExhausted:
		return false
	}
	return true
}
