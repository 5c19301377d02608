package balancer_test

import (
	"context"
	"net"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/usherlb/usher/balancer"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/loadreport"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/provider"
	"github.com/usherlb/usher/zoo/zootest"
)

// startProvider serves service at address, and returns the registered instance and a function
// that stops it. Calls are answered with the name of the service.
func (c *cluster) startProvider(service, address string, opts ...grpc.ServerOption) (registry.Instance, func()) {
	reg := connectRegistry(c.t, c.servers)
	p := provider.New(reg, registry.Instance{Service: service}, provider.WithLinger(0), provider.WithDrainTimeout(time.Second))
	server := grpc.NewServer(append(p.ServerOptions(), opts...)...)
	testpb.RegisterTestServiceServer(server, &backend{address: service})
	listener := testutil.Must(net.Listen("tcp", address))
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() { _ = p.ServeGRPC(ctx, server, listener) })
	stop := func() { cancel(); serving.Wait() }
	c.t.Cleanup(stop)

	watcher := testutil.Must(reg.Watch(service))
	defer watcher.Close()
	for view := testutil.Must(watcher.Next(ctx, nil)); ; view = testutil.Must(watcher.Next(testutil.NewContext(c.t, testutil.Timeout), view)) {
		for _, inst := range view.Instances {
			if inst.Address == listener.Addr().String() {
				return inst, stop
			}
		}
	}
}

func interceptProbes(intercept func(grpc.ServerStream) error) grpc.ServerOption {
	return grpc.ChainStreamInterceptor(func(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		if info.FullMethod == loadreport.ProbeMethod {
			return intercept(stream)
		}
		return handler(srv, stream)
	})
}

func blockStream(stream grpc.ServerStream) error {
	<-stream.Context().Done()
	return stream.Context().Err()
}

// waitForError calls until the error contains text, and fails the test if any call succeeds.
func (c *client) waitForError(text string) {
	c.t.Helper()
	testutil.WaitUntil(c.t, "calls fail with "+text, func() bool {
		answer, err := c.call(testutil.Timeout)
		if err == nil {
			c.t.Fatalf("%s answered the call", answer)
		}
		return isStatus(err, codes.Unavailable, text)
	})
}

func (c *client) waitForAnswer(expected string) {
	c.t.Helper()
	c.waitForBackend(&backend{address: expected})
}

// The providers register in another tree, so the test's znode outlives them as after kill -9.
func TestListedEndpointIsNotCalledOnceAnotherProcessHasItsPort(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	for name, start := range map[string]func(*cluster, string){
		"provider":     func(c *cluster, address string) { c.startProvider("billing", address) },
		"plain server": func(c *cluster, address string) { startBackendAt(c.t, address) },
		"guarded provider": func(c *cluster, address string) {
			c.startProvider("billing", address, interceptProbes(func(grpc.ServerStream) error { return status.Error(codes.Unauthenticated, "no token") }))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			listed, providers := newCluster(t), newCluster(t)
			orders, stop := providers.startProvider("orders", "127.0.0.1:0")
			listed.addInstance(orders)
			client := dial(t, listed.servers)
			client.waitForAnswer("orders")
			stop()
			start(providers, orders.Address)
			client.waitForError("another process")
		})
	}
}

func TestRestartOfTheSameServiceIsCalledBeforeItRegisters(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	listed, providers := newCluster(t), newCluster(t)
	first, stop := providers.startProvider("orders", "127.0.0.1:0")
	listed.addInstance(first)
	client := dial(t, listed.servers)
	client.waitForAnswer("orders")
	stop()
	second, _ := providers.startProvider("orders", first.Address)
	if second.ID == first.ID {
		t.Fatalf("both providers have the id %q", first.ID)
	}
	client.waitForAnswer("orders")

	listed.deleteTree(getZnodePath(first.Address))
	testutil.WaitUntil(t, "the stale endpoint, whose id differs, is dropped", func() bool {
		_, err := client.call(testutil.Timeout)
		return isStatus(err, codes.Unavailable, "is registered")
	})
}

func TestSnapshotEndpointMustMatchItsID(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	server, providers, stateDirectory := zootest.StartServer(t), newCluster(t), t.TempDir()
	orders, stop := providers.startProvider("orders", "127.0.0.1:0")
	newClusterAt(t, server.Addr()).addInstance(orders)
	dialWithSnapshot := func() (*client, *registry.Client) {
		reg := testutil.Must(registry.Connect(t.Context(), server.Addr(), registry.WithStateDir(stateDirectory)))
		t.Cleanup(func() { _ = reg.Close() })
		return newClient(t, testutil.Must(balancer.NewClient(reg, "orders", plaintext))), reg
	}
	first, reg := dialWithSnapshot()
	first.waitForAnswer("orders")
	_ = reg.Close()
	server.Stop()
	second, _ := dialWithSnapshot()
	second.waitForAnswer("orders")

	stop()
	startBackendAt(t, orders.Address)
	third, _ := dialWithSnapshot()
	third.waitForError("another process")
}

func TestProvidersThatShareAServerRegisterOneID(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	c := newCluster(t)
	server := grpc.NewServer()
	testpb.RegisterTestServiceServer(server, &backend{address: "shared"})
	var serving sync.WaitGroup
	t.Cleanup(serving.Wait)
	for _, service := range []string{"billing", "orders"} {
		p := provider.New(connectRegistry(t, c.servers), registry.Instance{Service: service}, provider.WithLinger(0))
		p.ServerOptions()
		p.RegisterProbes(server)
		serving.Go(func() { _ = p.ServeGRPC(t.Context(), server, testutil.Must(net.Listen("tcp", "127.0.0.1:0"))) })
	}
	dial(t, c.servers).waitForAnswer("shared")
}

func TestHangingProbeDoesNotExcludeAWorkingServer(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	c := newCluster(t)
	c.startProvider("orders", "127.0.0.1:0", interceptProbes(blockStream), grpc.ChainUnaryInterceptor(
		func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
			time.Sleep(10 * time.Millisecond)
			return handler(ctx, request)
		}))
	healthy := c.startProviderBackend(nil, nil)
	healthy.delay.Store(int64(10 * time.Millisecond))
	client := dial(t, c.servers)
	client.waitForAnswer("orders")

	// Calls of 10 ms are probed, and a probe that is 450 ms late marks its endpoint unresponsive.
	for deadline := time.Now().Add(2 * time.Second); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		testutil.Must(client.call(testutil.Timeout))
	}
	client.waitForAnswer("orders")
}
