package gateway_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/keepalive"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
)

func TestServiceWithoutInstancesIsUnavailable(t *testing.T) {
	t.Parallel()
	fixture := startGateway(t, gateway.Config{})
	client := fixture.newGRPCClient()
	_, err := client.UnaryCall(newContext(t), &testpb.SimpleRequest{})
	assertGRPCStatus(t, err, codes.Unimplemented, "no route")

	fallback, _ := startGRPCBackend(t, newNamedService("fallback"))
	fixture.register(registry.Instance{Service: "everything", Address: fallback, Routes: []string{"/"}})
	addr, srv := startGRPCBackend(t, newNamedService("own"))
	r := fixture.register(registry.Instance{Service: "test", Address: addr, Routes: []string{testRoute}})
	if actual := testutil.Must(client.UnaryCall(newContext(t), &testpb.SimpleRequest{})).ServerId; actual != "own" {
		t.Fatalf("served by %q", actual)
	}

	srv.Stop()
	testutil.WaitUntil(t, "the instance is seen to be down", func() bool { return fixture.getServiceStats("test").Endpoints[0].State == "down" })
	_, err = client.UnaryCall(newContext(t), &testpb.SimpleRequest{})
	assertGRPCStatus(t, err, codes.Unavailable, "usher: service unavailable")

	fixture.deregister(r, "test", addr)
	_, err = client.UnaryCall(newContext(t), &testpb.SimpleRequest{})
	assertGRPCStatus(t, err, codes.Unavailable, "usher: service unavailable")
}

func TestUnreachableInstanceGetsNoCalls(t *testing.T) {
	t.Parallel()
	fixture := startGateway(t, gateway.Config{})
	_, dead := fixture.addGRPCBackend(newNamedService("dead"))
	dead.Stop()
	unresponsive := listenLoopback(t) // accepts TCP connections, but never completes the HTTP/2 handshake
	fixture.register(registry.Instance{Service: "test", Address: unresponsive.Addr().String(), Routes: []string{testRoute}})
	fixture.addGRPCBackend(newNamedService("live"))
	client := fixture.newGRPCClient()
	for range 100 {
		testutil.Must(client.UnaryCall(newContext(t), &testpb.SimpleRequest{}))
	}
}

// blockingService is a service whose calls block until release is closed.
type blockingService struct {
	arrived, release chan struct{}
}

func newBlockingService() blockingService {
	return blockingService{make(chan struct{}, 1000), make(chan struct{})}
}

func (h blockingService) newStub() stubService {
	return stubService{unary: func(ctx context.Context, _ *testpb.SimpleRequest) (*testpb.SimpleResponse, error) {
		h.arrived <- struct{}{}
		select {
		case <-h.release:
		case <-ctx.Done():
		}
		return &testpb.SimpleResponse{}, ctx.Err()
	}}
}

// startCalls starts n calls and returns once all have reached the backend.
func (h blockingService) startCalls(t *testing.T, client testpb.TestServiceClient, n int) *errgroup.Group {
	var calls errgroup.Group
	ctx := newContext(t)
	for range n {
		calls.Go(func() error {
			_, err := client.UnaryCall(ctx, &testpb.SimpleRequest{})
			return err
		})
	}
	testutil.WaitUntil(t, "the calls arrive", func() bool { return len(h.arrived) == n })
	return &calls
}

func TestCallOnStoppedInstanceFailsWithoutRetry(t *testing.T) {
	t.Parallel()
	fixture, h := startGateway(t, gateway.Config{}), newBlockingService()
	_, srv := fixture.addGRPCBackend(h.newStub())
	call := h.startCalls(t, fixture.newGRPCClient(), 1)
	fixture.addGRPCBackend(newNamedService("other"))
	srv.Stop()
	assertGRPCStatus(t, call.Wait(), codes.Unavailable, "usher: bad gateway")
}

func TestDeregisteredInstanceFinishesItsCalls(t *testing.T) {
	t.Parallel()
	fixture, h := startGateway(t, gateway.Config{}), newBlockingService()
	addr, _ := startGRPCBackend(t, h.newStub())
	r := fixture.register(registry.Instance{Service: "test", Address: addr, Routes: []string{testRoute}})
	call := h.startCalls(t, fixture.newGRPCClient(), 1)
	fixture.deregister(r, "test", addr)
	close(h.release)
	testutil.RequireNoError(t, call.Wait())
}

func TestConnectionsGrowPastABackendsStreamLimit(t *testing.T) {
	t.Parallel()
	fixture, h := startGateway(t, gateway.Config{}), newBlockingService()
	fixture.addGRPCBackend(h.newStub(), grpc.MaxConcurrentStreams(3))
	calls := h.startCalls(t, fixture.newGRPCClient(), 50)
	close(h.release)
	testutil.RequireNoError(t, calls.Wait())
}

func TestStoppingDrains(t *testing.T) {
	t.Parallel()
	fixture, h := startGateway(t, gateway.Config{}), newBlockingService()
	fixture.addGRPCBackend(h.newStub())
	calls := h.startCalls(t, fixture.newGRPCClient(), 5)
	var stopping sync.WaitGroup
	stopping.Go(func() { _ = fixture.stop() })
	testutil.WaitUntil(t, "readiness fails", func() bool { return !fixture.gw.Ready() })
	close(h.release)
	if err := calls.Wait(); err != nil {
		t.Error(err)
	}
	stopping.Wait()
}

func TestDrainEndsAtItsDeadline(t *testing.T) {
	t.Parallel()
	fixture, h := startGateway(t, gateway.Config{Limits: gateway.Limits{DrainTimeout: 50 * time.Millisecond}}), newBlockingService()
	fixture.addGRPCBackend(h.newStub())
	call := h.startCalls(t, fixture.newGRPCClient(), 1)
	_ = fixture.stop()
	assertGRPCStatus(t, call.Wait(), codes.Unavailable, "")
}

func TestBackendThatRecyclesConnectionsLosesNoCall(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	var mu sync.Mutex
	runs := map[int32]int{}
	fixture := startGateway(t, gateway.Config{})
	fixture.addGRPCBackend(stubService{unary: func(ctx context.Context, req *testpb.SimpleRequest) (*testpb.SimpleResponse, error) {
		mu.Lock()
		defer mu.Unlock()
		runs[req.ResponseSize]++
		return echoPayload(ctx, req)
	}}, grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionAge: 30 * time.Millisecond}))

	const callers, callsPerCaller = 8, 400
	client, ctx := fixture.newGRPCClient(), newContext(t)
	var calls errgroup.Group
	for caller := range int32(callers) {
		calls.Go(func() error {
			for i := range int32(callsPerCaller) {
				if _, err := client.UnaryCall(ctx, &testpb.SimpleRequest{ResponseSize: caller*callsPerCaller + i, Payload: newPayload(int(i) * 100)}); err != nil {
					return err
				}
			}
			return nil
		})
	}
	testutil.RequireNoError(t, calls.Wait())
	for id, n := range runs {
		if n != 1 {
			t.Errorf("call %d ran %d times", id, n)
		}
	}
}
