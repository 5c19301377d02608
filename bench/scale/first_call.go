//go:build linux

package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/usherlb/usher/balancer"
	"github.com/usherlb/usher/bench/internal/stats"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/provider"
)

const (
	permanentProviders = 3
	joinsPerRun        = 100
	joinInterval       = 20 * time.Millisecond
	callInterval       = time.Millisecond
)

// route is a client connection, through the plugin or the gateway, to a dedicated service.
type route struct {
	service string
	conn    *grpc.ClientConn
	runs    [][]time.Duration
}

func measureFirstCall(s *fixture) (stats.Table, error) {
	clients, err := s.connectMany(2)
	if err != nil {
		return nil, err
	}
	callers, providers := clients[0], clients[1]
	g, err := s.startGateway()
	if err != nil {
		return nil, err
	}
	plugin, proxied := &route{service: "plugin"}, &route{service: "gateway"}
	if plugin.conn, err = balancer.NewClient(callers, plugin.service, plaintext); err != nil {
		return nil, err
	}
	defer plugin.conn.Close()
	if proxied.conn, err = grpc.NewClient(g.address, plaintext, grpc.WithNoProxy()); err != nil {
		return nil, err
	}
	defer proxied.conn.Close()

	routes := []*route{plugin, proxied}
	for _, r := range routes {
		for range permanentProviders {
			if _, _, err := s.startProvider(providers, r.service); err != nil {
				return nil, err
			}
		}
		if err := g.WaitUntil(s.ctx, func() error { return invoke(s.ctx, r.conn, r.service) }); err != nil {
			return nil, err
		}
	}
	for range s.runCount {
		for _, r := range routes {
			if err := r.measureJoins(s, providers); err != nil {
				return nil, fmt.Errorf("%s: %w", r.service, err)
			}
		}
	}
	table := stats.Table{{"Through", "p50 ms", "p99 ms", "Slowest ms"}}
	for _, r := range routes {
		row := []string{r.service}
		for _, p := range []float64{50, 99, 100} {
			row = append(row, stats.Collect(r.runs, func(run []time.Duration) float64 { return toMilliseconds(stats.Percentile(run, p)) }).String())
		}
		table = append(table, row)
	}
	return table, nil
}

// measureJoins starts and stops providers, one at a time, under calls that must all succeed.
func (r *route) measureJoins(s *fixture, providers *registry.Client) error {
	ctx, stop := context.WithCancelCause(s.ctx)
	var calling sync.WaitGroup
	defer calling.Wait()
	defer stop(nil)
	calling.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(callInterval) {
			if err := invoke(ctx, r.conn, r.service); err != nil {
				stop(err)
			}
		}
	})
	var delays []time.Duration
	for range joinsPerRun {
		start := time.Now()
		called, stopProvider, err := s.startProvider(providers, r.service)
		if err != nil {
			return err
		}
		select {
		case at := <-called:
			delays = append(delays, at.Sub(start))
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		stopProvider()
		time.Sleep(joinInterval)
	}
	r.runs = append(r.runs, delays)
	return context.Cause(ctx)
}

// startProvider starts a provider, and sends on called the time at which its handler first runs.
func (s *fixture) startProvider(reg *registry.Client, service string) (called <-chan time.Time, stopProvider func(), err error) {
	lis, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, nil, err
	}
	first := make(chan time.Time, 1)
	recordFirstCall := sync.OnceFunc(func() { first <- time.Now() })
	respond := grpc.UnaryHandler(func(_ context.Context, message any) (any, error) {
		recordFirstCall()
		return message, nil
	})
	handler := func(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
		message := new(emptypb.Empty)
		if err := decode(message); err != nil {
			return nil, err
		}
		if intercept == nil {
			return respond(ctx, message)
		}
		return intercept(ctx, message, &grpc.UnaryServerInfo{FullMethod: "/" + service + "/" + methodName}, respond)
	}
	p := provider.New(reg, registry.Instance{Service: service, Address: lis.Addr().String()}, provider.ExposeRoutes())
	srv := grpc.NewServer(p.ServerOptions()...)
	srv.RegisterService(&grpc.ServiceDesc{ServiceName: service, Methods: []grpc.MethodDesc{{MethodName: methodName, Handler: handler}}}, nil)

	ctx, stopProvider := context.WithCancel(s.ctx)
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := p.ServeGRPC(ctx, srv, lis); err != nil {
			log.Print(err)
		}
	})
	s.onClose(func() {
		stopProvider()
		serving.Wait()
	})
	return first, stopProvider, nil
}
