package balancer_test

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/usherlb/usher/balancer"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/loadreport"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/provider"
)

// providerBackend is a backend that Usher's provider serves.
type providerBackend struct {
	*backend
	health               *health.Server
	probeStreams, probes atomic.Int64
	stop                 func()
}

type countedProbes struct {
	grpc.ServerStream
	count *atomic.Int64
}

func (s countedProbes) SendMsg(m any) error {
	s.count.Add(1)
	return s.ServerStream.SendMsg(m)
}

// startProviderBackend starts a provider whose interceptor fails probes with probeErr, if that is not nil.
func (c *cluster) startProviderBackend(labels map[string]string, probeErr error) *providerBackend {
	lis := testutil.Must(net.Listen("tcp", "127.0.0.1:0"))
	b := &providerBackend{backend: &backend{address: lis.Addr().String()}, health: health.NewServer()}
	p := provider.New(connectRegistry(c.t, c.servers), registry.Instance{Service: "orders", Metadata: labels}, provider.WithLinger(0))
	srv := grpc.NewServer(append(p.ServerOptions(), grpc.ChainStreamInterceptor(
		func(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
			if info.FullMethod != loadreport.ProbeMethod {
				return handler(srv, stream)
			}
			b.probeStreams.Add(1)
			if probeErr != nil {
				return probeErr
			}
			return handler(srv, countedProbes{stream, &b.probes})
		}))...)
	testpb.RegisterTestServiceServer(srv, b)
	healthpb.RegisterHealthServer(srv, b.health)
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() { _ = p.ServeGRPC(ctx, srv, lis) })
	b.stop = func() { cancel(); serving.Wait() }
	c.t.Cleanup(b.stop)
	return b
}

func TestSlowCallsAreProbedAndDeniedProbesAreNotFailures(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	c := newCluster(t)
	permissive, guarded := c.startProviderBackend(nil, nil), c.startProviderBackend(nil, status.Error(codes.Unauthenticated, "no token"))
	permissive.delay.Store(int64(20 * time.Millisecond))
	guarded.delay.Store(int64(20 * time.Millisecond))
	client := dial(t, c.servers)
	client.waitForBackend(permissive.backend)
	testutil.WaitUntil(t, "probes are answered and refused", func() bool {
		client.measureShare(permissive.backend, 1, 1)
		time.Sleep(10 * time.Millisecond) // lets the reports go stale
		return permissive.probes.Load() > 10 && guarded.probeStreams.Load() > 1
	})
	if share := client.measureShare(guarded.backend, 8, 10); share < 0.2 {
		t.Errorf("the server that refuses probes gets %.2f of the calls", share)
	}
	if a, b := permissive.probeStreams.Load(), guarded.probeStreams.Load(); a != 2 || b != 2 {
		t.Errorf("%d and %d probe streams, expected one each for the id and one for the load", a, b)
	}

	start := time.Now()
	permissive.stop()
	if time.Since(start) > 15*time.Second {
		t.Error("the probe stream or the health watch delayed the drain")
	}
}

func TestHealthStatusIsHonoured(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	c := newCluster(t)
	unhealthy, healthy := c.startProviderBackend(nil, nil), c.startProviderBackend(nil, nil)
	unhealthy.health.SetServingStatus("", healthpb.HealthCheckResponse_NOT_SERVING)
	client := dial(t, c.servers)
	client.waitForBackend(healthy.backend)
	testutil.WaitUntil(t, "the unhealthy server receives no calls", func() bool { return client.measureShare(unhealthy.backend, 4, 50) == 0 })

	unhealthy.health.Resume()
	client.waitForBackend(unhealthy.backend)
	unhealthy.health.Shutdown()
	healthy.health.Shutdown()
	testutil.WaitUntil(t, "calls fail", func() bool {
		_, err := client.call(testutil.Timeout)
		return status.Code(err) == codes.Unavailable
	})
}

func TestQuerySelectsByMetadata(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	c := newCluster(t)
	v1, v2 := c.startProviderBackend(map[string]string{"version": "v1"}, nil), c.startProviderBackend(map[string]string{"version": "v2"}, nil)
	all := dial(t, c.servers)
	all.waitForBackend(v1.backend)
	all.waitForBackend(v2.backend)
	client := newClient(t, testutil.Must(balancer.NewClient(connectRegistry(t, c.servers), "orders?version=v2", plaintext)))
	if share := client.measureShare(v2.backend, 4, 50); share != 1 {
		t.Errorf("v2 received %.2f of the calls", share)
	}
}

func TestHashPolicyReadsMetadata(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	backends := c.startBackends(0, 0, 0)
	reg := connectRegistry(t, c.servers)
	testutil.Must(reg.UpdateSettings(testutil.NewContext(t, testutil.Timeout), "orders", func(s *registry.Settings) error {
		s.Policy, s.HashHeader = registry.PolicyHash, "User"
		return nil
	}))
	client := dial(t, c.servers)
	for _, b := range backends {
		client.waitForBackend(b)
	}
	assignments := map[string]bool{}
	for user := range 'z' - 'a' {
		ctx := metadata.AppendToOutgoingContext(testutil.NewContext(t, testutil.Timeout), "user", string('a'+user))
		assigned := testutil.Must(client.UnaryCall(ctx, &testpb.SimpleRequest{})).ServerId
		assignments[assigned] = true
		for range 5 {
			if actual := testutil.Must(client.UnaryCall(ctx, &testpb.SimpleRequest{})).ServerId; actual != assigned {
				t.Fatalf("one user reached %s and %s", assigned, actual)
			}
		}
	}
	if len(assignments) < 2 {
		t.Errorf("every user went to %v", assignments)
	}
}
