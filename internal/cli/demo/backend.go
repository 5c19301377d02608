package demo

import (
	"cmp"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/usherlb/usher/examples/greeter"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/provider"
)

// backend serves the examples' greeter service, so that the example client can call it.
type backend struct {
	greeter.UnimplementedGreeterServer
	reg     *registry.Client
	address string
	delay   atomic.Int64 // a time.Duration

	inFlight, calls atomic.Int64
	alive           atomic.Bool
	crash           func() // closes the listener and connections, and keeps the registration
	stop            func() // also deregisters, and waits; idempotent
}

func (b *backend) SayHello(_ context.Context, req *greeter.SayHelloRequest) (*greeter.SayHelloResponse, error) {
	b.calls.Add(1)
	b.inFlight.Add(1)
	defer b.inFlight.Add(-1)
	time.Sleep(time.Duration(b.delay.Load()))
	return &greeter.SayHelloResponse{Greeting: "Hello, " + req.GetName(), Server: b.address}, nil
}

// start serves until crash or stop. A restarted backend reuses its first port.
func (b *backend) start() error {
	lis, err := net.Listen("tcp", cmp.Or(b.address, LoopbackAnyPort))
	if err != nil {
		return err
	}
	if b.address == "" {
		b.address = lis.Addr().String()
	}
	// The explicit address overrides USHER_ADVERTISE.
	p := provider.New(b.reg, registry.Instance{Service: serviceName},
		provider.ExposeRoutes(), provider.WithAdvertise(b.address), provider.WithLinger(0))
	srv := grpc.NewServer(p.ServerOptions()...)
	greeter.RegisterGreeterServer(srv, b)
	ctx, cancel := context.WithCancel(context.Background())
	listener := newCrashableListener(lis)
	var serving sync.WaitGroup
	serving.Go(func() {
		err := p.ServeGRPC(ctx, srv, listener)
		if err == nil {
			return
		}
		wasAlive := b.alive.Swap(false)
		if wasAlive {
			b.reg.Logger().Error("a backend failed", "error", err)
		}
	})
	b.alive.Store(true)
	b.crash = func() {
		b.alive.Store(false)
		listener.crash()
	}
	b.stop = func() {
		b.alive.Store(false)
		srv.Stop()
		cancel()
		serving.Wait()
	}
	return nil
}
