package provider

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"time"

	"github.com/usherlb/usher/registry"
)

// cancelGracePeriod is how long handlers have to return once the drain has cancelled them.
const cancelGracePeriod = time.Second

// transport is a gRPC or HTTP server.
type transport interface {
	// serve closes l when the server begins to stop. It returns nil once the stop is complete, or immediately the
	// error with which l failed.
	serve(l *listener) error
	// shutdown stops the server, and waits for calls in flight or for abort.
	shutdown(l *listener)
	// abort cancels calls in flight.
	abort()
}

// serve runs an instance's lifecycle: register, serve, mark as leaving, wait for the shutdown delay, drain.
func (p *Provider) serve(ctx context.Context, instance registry.Instance, srv transport, lis net.Listener) error {
	l := newListener(lis)
	p.listener.Store(l)
	registration, err := p.register(ctx, instance, l)
	if err != nil {
		l.Close()
		return err
	}
	defer func() {
		if err := registration.Close(); err != nil {
			p.log.Warn("could not remove the instance; its znode expires when the ZooKeeper session ends", "error", err)
		}
	}()

	var serveErr error
	served := make(chan struct{})
	go func() {
		defer close(served)
		serveErr = srv.serve(l)
	}()

	select {
	case <-ctx.Done():
	case <-l.openCtx.Done():
	}
	p.markLeaving(ctx, registration)
	select {
	case <-time.After(*cmp.Or(p.shutdownDelay, &p.layoutShutdownDelay)):
	case <-l.openCtx.Done():
	}
	// A graceful stop that the application started has no deadline until ctx ends.
	select {
	case <-ctx.Done():
	case <-served:
		if serveErr == nil {
			return nil // The application's stop is complete.
		}
	}
	p.drain(srv, l)
	<-served
	if serveErr != nil {
		return fmt.Errorf("provider: serve %q on %s: %w", instance.Service, lis.Addr(), serveErr)
	}
	return nil
}

// drain stops srv, gracefully until the drain timeout.
func (p *Provider) drain(srv transport, l *listener) {
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		srv.shutdown(l)
	}()
	select {
	case <-drained:
		return
	case <-time.After(p.drainTimeout):
	}

	p.log.Warn("the drain timed out; closing connections", "timeout", p.drainTimeout, "load", p.meter.CountInFlight())
	// gRPC would wait for a peer that stalls in its handshake, and net/http does not track hijacked connections.
	l.closeConnections()
	srv.abort()
	select {
	case <-drained:
	case <-time.After(cancelGracePeriod):
		p.log.Warn("handlers are still running after their calls were cancelled", "load", p.meter.CountInFlight())
	}
}
