package provider

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/zoo/zootest"
)

func hasLeft(v *registry.View) bool { return len(v.Instances) == 0 && len(v.Left) == 1 }

// assertCleanExit checks that ServeGRPC returns nil and deletes its znode.
func assertCleanExit(t *testing.T, s *server) {
	t.Helper()
	if err := s.waitForExit(t); err != nil {
		t.Errorf("ServeGRPC = %v", err)
	}
	if nodes, _, _ := s.reg.Zoo().Children(t.Context(), "/servers/"+service); len(nodes) != 0 {
		t.Errorf("nodes %v remain", nodes)
	}
}

func TestPublishesAddressRoutesAndCounters(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	reg, lis := connectRegistry(t, zootest.Start(t)), listenOnLoopback()
	p := New(reg, registry.Instance{Service: service, Routes: []string{"/extra/"}}, ExposeRoutes(), WithLinger(0))
	s := startServer(t, p, lis)
	defer close(s.release)
	for range 20 {
		s.startBlockingCall(t.Context())
	}
	actual := waitForView(t, reg, func(v *registry.View) bool {
		return len(v.Instances) == 1 && *v.Instances[0].Load >= 15 && *v.Instances[0].Connections == 1
	}).Instances[0]
	if !actual.Probe || actual.Address != lis.Addr().String() || !slices.Equal(actual.Routes, []string{"/extra/", "/grpc.testing.TestService/"}) {
		t.Errorf("instance = %+v", actual)
	}
}

func TestPublishesNeitherRoutesNorLoadByDefault(t *testing.T) {
	t.Parallel()
	reg, srv := connectRegistry(t, zootest.Start(t)), grpc.NewServer()
	srv.RegisterService(&grpc.ServiceDesc{ServiceName: "shop.Orders"}, nil)
	served := make(chan error)
	go func() { served <- newProvider(reg).ServeGRPC(t.Context(), srv, listenOnLoopback()) }()
	if actual := waitForView(t, reg, hasInstanceCount(1)).Instances[0]; actual.Routes != nil || actual.Load != nil || actual.Probe {
		t.Errorf("instance = %+v", actual)
	}
	srv.Stop()
	testutil.RequireNoError(t, <-served)
}

func TestServesWhileZooKeeperIsDown(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	zk := zootest.StartServer(t)
	zk.Stop()
	reg := connectRegistry(t, zk.Addr())
	s := startServer(t, newProvider(reg), listenOnLoopback())
	s.call(t, codes.OK)

	zk.Restart()
	waitForView(t, reg, hasInstanceCount(1))

	zk.Stop()
	s.cancel()
	if err := s.waitForExit(t); err != nil {
		t.Errorf("ServeGRPC = %v", err)
	}
}

func TestAcceptsCallsDuringTheShutdownDelay(t *testing.T) {
	t.Parallel()
	reg := connectRegistry(t, zootest.Start(t))
	s := startServer(t, newProvider(reg, WithLinger(time.Hour)), listenOnLoopback())
	waitForView(t, reg, hasInstanceCount(1))
	s.cancel()
	waitForView(t, reg, hasLeft)
	s.call(t, codes.OK)
	s.srv.Stop()
	assertCleanExit(t, s)
}

func TestEveryExitLeavesAndFinishesRunningCalls(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		exit     func(*server, net.Listener)
		expected error
	}{
		"context ends":   {func(s *server, _ net.Listener) { s.cancel() }, nil},
		"GracefulStop":   {func(s *server, _ net.Listener) { go s.srv.GracefulStop() }, nil},
		"listener fails": {func(_ *server, lis net.Listener) { lis.Close() }, net.ErrClosed},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			reg, lis := connectRegistry(t, zootest.Start(t)), listenOnLoopback()
			s := startServer(t, newProvider(reg, WithDrainTimeout(time.Hour)), lis)
			waitForView(t, reg, hasInstanceCount(1))
			watch := testutil.Must(healthpb.NewHealthClient(s.conn).Watch(t.Context(), &healthpb.HealthCheckRequest{}))
			testutil.Must(watch.Recv())
			probes := openProbes(t, s.conn)
			testutil.Must(sendProbe(probes))
			blocked := s.startBlockingCall(t.Context())
			s.waitForLoad(t, 1)

			c.exit(s, lis)
			waitForView(t, reg, hasLeft)
			if _, err := watch.Recv(); status.Code(err) != codes.Unavailable {
				t.Errorf("the health watch ended with %v", err)
			}
			if err := probes.RecvMsg(new(rawMessage)); status.Code(err) != codes.Unavailable {
				t.Errorf("the probe stream ended with %v", err)
			}
			close(s.release)
			if err := <-blocked; err != nil {
				t.Errorf("the running call failed: %v", err)
			}
			if err := s.waitForExit(t); !errors.Is(err, c.expected) {
				t.Errorf("ServeGRPC = %v, expected %v", err, c.expected)
			}
			if nodes, _, err := reg.Zoo().Children(t.Context(), "/servers/"+service); err != nil || len(nodes) != 0 {
				t.Errorf("nodes = %v, %v", nodes, err)
			}
		})
	}
}

func TestStopDoesNotWaitForHandlers(t *testing.T) {
	t.Parallel()
	s := startServer(t, newProvider(connectRegistry(t, zootest.Start(t)), WithDrainTimeout(time.Hour)), listenOnLoopback())
	defer close(s.release)
	s.startBlockingCall(t.Context())
	s.waitForLoad(t, 1)
	s.srv.Stop()
	assertCleanExit(t, s)
}

func TestDrainEndsDespiteABlockedHandlerAndAStalledPeer(t *testing.T) {
	t.Parallel()
	lis := listenOnLoopback()
	s := startServer(t, newProvider(connectRegistry(t, zootest.Start(t)), WithDrainTimeout(50*time.Millisecond)), lis)
	defer close(s.release)
	blocked := s.startBlockingCall(t.Context())
	s.waitForLoad(t, 1)
	stalled := testutil.Must(net.Dial("tcp", lis.Addr().String()))
	defer stalled.Close()
	testutil.Must(stalled.Read(make([]byte, 1))) // the server has begun its handshake

	s.cancel()
	assertCleanExit(t, s)
	if err := <-blocked; status.Code(err) != codes.Unavailable {
		t.Errorf("the stuck call ended with %v", err)
	}
}

func TestAContextThatHasEndedIsACleanExit(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	p := newProvider(connectRegistry(t, zootest.Start(t)))
	if err := p.ServeGRPC(ctx, grpc.NewServer(p.ServerOptions()...), listenOnLoopback()); err != nil {
		t.Error(err)
	}
}

func TestBadSettingsFailAndCloseTheListener(t *testing.T) {
	t.Parallel()
	reg := connectRegistry(t, zootest.Start(t))
	for expected, p := range map[string]*Provider{
		"wildcard": newProvider(reg, WithAdvertise("0.0.0.0")),
		"service":  New(reg, registry.Instance{}),
	} {
		lis := listenOnLoopback()
		if err := startServer(t, p, lis).waitForExit(t); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("ServeGRPC = %v, expected an error that contains %q", err, expected)
		}
		if err := lis.Close(); !errors.Is(err, net.ErrClosed) {
			t.Error("the listener was left open")
		}
	}
}
