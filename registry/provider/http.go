package provider

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/usherlb/usher/registry"
)

// connectionPollInterval is how often a stopping HTTP server is checked for open connections.
const connectionPollInterval = 10 * time.Millisecond

// ServeHTTPServer is ServeGRPC for a net/http server: it serves srv on lis, and shuts down in the same steps. The
// drain also waits for hijacked connections. Calling srv.Shutdown or srv.Close skips the delay of WithLinger.
//
// It wraps srv.Handler to measure the load, report it on every response and
// answer probes. Unless the instance names a protocol, that is "h2c" if
// srv.Protocols has unencrypted HTTP/2, and otherwise "http". Gateways reach the
// server by the instance's Routes.
func (p *Provider) ServeHTTPServer(ctx context.Context, srv *http.Server, lis net.Listener) error {
	protocol := registry.ProtocolHTTP
	if srv.Protocols != nil && srv.Protocols.UnencryptedHTTP2() {
		protocol = registry.ProtocolH2C
	}
	instance := p.instance
	instance.Protocol = cmp.Or(instance.Protocol, protocol)
	instance.Probe = instance.Protocol != registry.ProtocolGRPC // gRPC probes are a stream, which this handler does not serve.
	if p.exposeRoutes {
		p.log.Warn("ExposeRoutes finds only gRPC services; set the instance's Routes")
	}

	next := srv.Handler
	if next == nil {
		next = http.DefaultServeMux
	}
	if shared, isShared := next.(recordingHandler); isShared {
		instance.ID = shared.instanceID // One server has one id, whichever provider answers the probe.
	}
	srv.Handler = recordingHandler{p.meter, next, instance.ID}
	p.recordsLoad.Store(true)

	return p.serve(ctx, instance, &httpTransport{srv: srv}, lis)
}

type httpTransport struct {
	srv     *http.Server
	stopped atomic.Bool // whether Shutdown or Close is known to have been called
}

func (t *httpTransport) serve(l *listener) error {
	l.tlsConns = map[net.Conn]*trackedConn{}
	previousHook := t.srv.ConnState
	t.srv.ConnState = func(conn net.Conn, state http.ConnState) {
		if previousHook != nil {
			previousHook(conn, state)
		}
		if state == http.StateClosed || state == http.StateHijacked {
			l.releaseConn(conn)
		}
	}
	if err := t.srv.Serve(l); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	t.stopped.Store(true)
	waitForConnectionsClosed(l)
	return nil
}

func (t *httpTransport) shutdown(l *listener) {
	// A second Shutdown would run the user's RegisterOnShutdown functions again.
	if !t.stopped.Load() {
		_ = t.srv.Shutdown(context.Background()) // It fails only if closing the listener does.
	}
	waitForConnectionsClosed(l)
}

func (t *httpTransport) abort() { t.srv.Close() }

// waitForConnectionsClosed polls, because net/http does not report the close of a hijacked connection.
func waitForConnectionsClosed(l *listener) {
	for l.countConnections() > 0 {
		time.Sleep(connectionPollInterval)
	}
}
