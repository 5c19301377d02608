package balancer_test

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestHealthCheckUsesTheConfiguredServiceName(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	c := newCluster(t)
	serving, notServing, unknown := c.startProviderBackend(nil, nil), c.startProviderBackend(nil, nil), c.startProviderBackend(nil, nil)
	serving.health.SetServingStatus("shop.Orders", healthpb.HealthCheckResponse_SERVING)
	notServing.health.SetServingStatus("shop.Orders", healthpb.HealthCheckResponse_NOT_SERVING)
	client := dial(t, c.servers, grpc.WithDefaultServiceConfig(`{"healthCheckConfig": {"serviceName": "shop.Orders"}}`))
	client.waitForBackend(serving.backend)
	serving.health.SetServingStatus("shop.Orders", healthpb.HealthCheckResponse_NOT_SERVING)
	testutil.WaitUntil(t, "no instance is healthy", func() bool {
		_, err := client.call(testutil.Timeout)
		return isStatus(err, codes.Unavailable, "is healthy")
	})
	unknown.health.SetServingStatus("shop.Orders", healthpb.HealthCheckResponse_SERVING)
	client.waitForBackend(unknown.backend)
}

func TestLastViewSurvivesTheIdleTimeout(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	server := zootest.StartServer(t)
	newClusterAt(t, server.Addr()).startBackends(0)
	idleTimeout := grpc.WithIdleTimeout(500 * time.Millisecond)
	clients := map[string]*client{
		"NewClient": dial(t, server.Addr(), idleTimeout),
		"URL":       newClient(t, testutil.Must(grpc.NewClient("zk://"+server.Addr()+"/orders", plaintext, idleTimeout))),
	}
	for _, client := range clients {
		testutil.Must(client.call(testutil.Timeout))
	}
	server.Stop()
	for range 2 {
		for name, client := range clients {
			testutil.WaitUntil(t, "the connection is idle", func() bool { return client.conn.GetState() == connectivity.Idle })
			if _, err := client.call(testutil.Timeout); err != nil {
				t.Fatalf("%s: %v", name, err)
			}
		}
	}
}

func TestInvalidTargetURLNamesTheCause(t *testing.T) {
	t.Parallel()
	first, second := zootest.FreeAddr(t), zootest.FreeAddr(t)
	_, firstPort, _ := net.SplitHostPort(first)
	_, secondPort, _ := net.SplitHostPort(second)
	for _, servers := range []string{"[::1]:" + firstPort + ",[::1]:" + secondPort, first + ", " + second} {
		_, err := dialURL(t, "zk://"+servers+"/orders").call(testutil.Timeout)
		assertStatus(t, err, codes.Unavailable, "USHER_ZK")
	}
}

func TestBuiltinPolicyHonoursDrainsAndZeroShares(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	active, drained, canary := startBackend(t), startBackend(t), startBackend(t)
	c.addInstance(registry.Instance{Address: active.address})
	c.addInstance(registry.Instance{Address: drained.address})
	c.addInstance(registry.Instance{Address: canary.address, Metadata: map[string]string{"version": "v2"}})
	settings := `{"drained": ["` + drained.address + `"], "split": [{"match": {"version": "v2"}, "percent": 0}]}`
	testutil.Must(c.zk.Set(testutil.NewContext(t, testutil.Timeout), "/servers/orders", []byte(settings), zoo.AnyVersion))
	client := dial(t, c.servers, grpc.WithDisableServiceConfig(), grpc.WithDefaultServiceConfig(`{"loadBalancingConfig": [{"round_robin": {}}]}`))
	if share := client.measureShare(active, 4, 100); share != 1 {
		t.Errorf("the only eligible instance received %.2f of the calls", share)
	}
}

func TestProviderWithASlowFirstCallGetsItsShare(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	c := newCluster(t)
	for range 2 {
		c.startProviderBackend(nil, nil).delay.Store(int64(5 * time.Millisecond))
	}
	var callCount atomic.Int64
	c.startProvider("orders", "127.0.0.1:0", grpc.ChainUnaryInterceptor(
		func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
			callNumber := callCount.Add(1)
			if callNumber == 1 {
				time.Sleep(500 * time.Millisecond)
			}
			time.Sleep(5 * time.Millisecond)
			return handler(ctx, request)
		}))
	client := dial(t, c.servers)
	client.waitForAnswer("orders")
	testutil.WaitUntil(t, "it gets a fifth of the calls", func() bool { return client.measureShare(&backend{address: "orders"}, 1, 100) >= 0.2 })
}

func TestRetryThrottlingOutlivesChangesOfTheView(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	c := newCluster(t)
	var attemptCount atomic.Int64
	fail := grpc.ChainUnaryInterceptor(func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		if info.FullMethod != testpb.TestService_EmptyCall_FullMethodName {
			return handler(ctx, request)
		}
		attemptCount.Add(1)
		return nil, status.Error(codes.Aborted, "retry")
	})
	c.startProvider("orders", "127.0.0.1:0", fail)
	client := dial(t, c.servers, grpc.WithDefaultServiceConfig(`{
		"retryThrottling": {"maxTokens": 10, "tokenRatio": 0.001},
		"methodConfig": [{"name": [{}], "retryPolicy": {"maxAttempts": 2, "initialBackoff": "0.001s", "maxBackoff": "0.001s",
			"backoffMultiplier": 1, "retryableStatusCodes": ["ABORTED"]}}]}`))
	for range 10 {
		_, _ = client.EmptyCall(testutil.NewContext(t, testutil.Timeout), &testpb.Empty{})
	}
	second := startBackend(t)
	c.addInstance(registry.Instance{Address: second.address})
	client.waitForBackend(second)
	c.markLeaving(second)
	testutil.WaitUntil(t, "the second instance is disconnected", func() bool { return second.open.Load() == 0 })

	attemptCount.Store(0)
	_, _ = client.EmptyCall(testutil.NewContext(t, testutil.Timeout), &testpb.Empty{})
	if count := attemptCount.Load(); count != 1 {
		t.Errorf("%d attempts, expected 1 while retries are throttled", count)
	}
}
