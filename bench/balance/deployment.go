//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/resolver/manual"

	"github.com/usherlb/usher/bench/internal/proc"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/provider"
	"github.com/usherlb/usher/zoo/embedded"
)

var discardLogger = slog.New(slog.DiscardHandler)

// deployment is the servers, proxies and clients of one run.
type deployment struct {
	*plan
	policy     policy
	hedgeDelay time.Duration // of a hedged peer
	clock      clock
	probeCount atomic.Int64

	dir          string // holds the usher command and the processes' files
	zooKeeper    string
	xdsBootstrap []byte
	listeners    []*listener // of the servers that have joined
	resolvers    []*manual.Resolver
	processes    []*proc.Process    // whose CPU counts: proxies, sidecars and the xDS server
	conns        []*grpc.ClientConn // by client
	bypassConns  []*grpc.ClientConn // by server

	// closers stop the components: the layers in sequence, and those within a layer concurrently.
	closers [layerCount][]func()
	serving sync.WaitGroup
	failure atomic.Pointer[error] // the error of a function run by serve
}

const (
	clientLayer = iota
	serverLayer
	sessionLayer
	zooKeeperLayer
	layerCount
)

func (s *deployment) onClose(layer int, f func()) { s.closers[layer] = append(s.closers[layer], f) }

// close stops every component, and returns the error of one that had failed before.
func (s *deployment) close() error {
	failure := s.failure.Load()
	for _, layer := range s.closers {
		var closing sync.WaitGroup
		for _, f := range layer {
			closing.Go(f)
		}
		closing.Wait()
	}
	s.serving.Wait()
	if failure != nil {
		return *failure
	}
	return nil
}

// serve runs f until the layer closes.
func (s *deployment) serve(layer int, f func(context.Context) error) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	s.onClose(layer, func() {
		cancel()
		<-done
	})
	s.serving.Go(func() {
		defer close(done)
		if err := f(ctx); err != nil {
			s.failure.Store(&err)
		}
	})
}

func (s *deployment) startZooKeeper() error {
	zk, err := embedded.Open(embedded.Config{Logger: discardLogger})
	if err != nil {
		return err
	}
	lis, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return errors.Join(err, zk.Close())
	}
	s.zooKeeper = lis.Addr().String()
	s.serve(zooKeeperLayer, func(ctx context.Context) error { return errors.Join(zk.Serve(ctx, lis), zk.Close()) })
	return nil
}

// connect opens a new ZooKeeper session.
func (s *deployment) connect(ctx context.Context, address string) (*registry.Client, error) {
	reg, err := registry.Connect(ctx, address, registry.WithLogger(discardLogger))
	if err == nil {
		s.onClose(sessionLayer, func() { reg.Close() })
	}
	return reg, err
}

// enableHedging marks every method of the service as safe to run twice.
func (s *deployment) enableHedging(ctx context.Context) error {
	reg, err := s.connect(ctx, s.zooKeeper)
	if err != nil {
		return err
	}
	_, err = reg.ReplaceSettings(ctx, service, registry.Settings{Hedge: []string{"/" + service + "/"}})
	return err
}

// addServer starts the plan's next server.
func (s *deployment) addServer(ctx context.Context) error {
	index := len(s.listeners)
	w := &worker{faultSchedule: s.faultSchedules[index], clock: &s.clock, failsFrom: math.MaxInt64, handlerCPU: s.handlerCPU, slotFreeAt: make([]time.Duration, s.slotCount)}
	if s.fails && index == 0 {
		w.failsFrom = s.measureStart
	}
	lis, err := listen(w)
	if err != nil {
		return err
	}
	s.listeners = append(s.listeners, lis)
	if s.policy.usesUsher && !s.policy.sidecar {
		return s.startProvider(ctx, lis)
	}
	srv := grpc.NewServer(s.policy.buildServerOptions()...)
	w.register(srv)
	s.onClose(serverLayer, srv.Stop)
	s.serve(serverLayer, func(context.Context) error { return srv.Serve(lis) })
	if s.policy.sidecar {
		return s.startSidecar(ctx, lis)
	}
	for _, r := range s.resolvers {
		r.UpdateState(s.buildResolverState())
	}
	return nil
}

// startProvider serves through Usher's provider, whose ZooKeeper connection pauses with the server.
func (s *deployment) startProvider(ctx context.Context, lis *listener) error {
	s.onClose(sessionLayer, func() { lis.Close() })
	relay, err := listen(lis.worker)
	if err != nil {
		return err
	}
	s.onClose(zooKeeperLayer, func() { relay.Close() })
	s.serving.Go(func() { relay.relayTo(s.zooKeeper) })
	reg, err := s.connect(ctx, relay.Addr().String())
	if err != nil {
		return err
	}
	options := append([]provider.Option{provider.ExposeRoutes(), provider.WithLinger(0)}, s.policy.providerOptions...)
	p := provider.New(reg, registry.Instance{Service: service}, options...)
	srv := grpc.NewServer(slices.Concat(p.ServerOptions(), s.policy.buildServerOptions(), []grpc.ServerOption{grpc.ChainStreamInterceptor(s.countProbes)})...)
	lis.worker.register(srv)
	s.onClose(serverLayer, srv.Stop)
	s.serve(serverLayer, func(ctx context.Context) error {
		if err := p.ServeGRPC(ctx, srv, lis); err != nil {
			return fmt.Errorf("server: %w", err)
		}
		return nil
	})
	return nil
}

func (s *deployment) countProbes(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	if strings.HasPrefix(info.FullMethod, "/usher.") {
		stream = countingStream{stream, &s.probeCount}
	}
	return handler(srv, stream)
}

type countingStream struct {
	grpc.ServerStream
	received *atomic.Int64
}

func (s countingStream) RecvMsg(m any) error {
	err := s.ServerStream.RecvMsg(m)
	if err == nil {
		s.received.Add(1)
	}
	return err
}
