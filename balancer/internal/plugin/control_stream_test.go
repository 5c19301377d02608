package plugin_test

import (
	"context"
	"fmt"
	"net"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/usherlb/usher/balancer"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/provider"
	"github.com/usherlb/usher/zoo/zootest"
)

// slowService is slow enough for its calls to be probed.
type slowService struct {
	testpb.UnimplementedTestServiceServer
}

func (slowService) EmptyCall(context.Context, *testpb.Empty) (*testpb.Empty, error) {
	time.Sleep(20 * time.Millisecond)
	return new(testpb.Empty), nil
}

func TestControlStreamsLeaveCapacityForCalls(t *testing.T) {
	testutil.SkipIfShort(t)
	for _, limit := range []uint32{1, 2} {
		t.Run(fmt.Sprintf("MaxConcurrentStreams=%d", limit), func(t *testing.T) {
			t.Parallel()
			reg, err := registry.Connect(t.Context(), zootest.Start(t))
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = reg.Close() })
			var serving sync.WaitGroup
			t.Cleanup(serving.Wait)
			for range 2 {
				lis, err := net.Listen("tcp", "127.0.0.1:0")
				if err != nil {
					t.Fatal(err)
				}
				p := provider.New(reg, registry.Instance{Service: "orders"}, provider.WithLinger(0))
				srv := grpc.NewServer(append(p.ServerOptions(), grpc.MaxConcurrentStreams(limit))...)
				testpb.RegisterTestServiceServer(srv, slowService{})
				healthpb.RegisterHealthServer(srv, health.NewServer())
				serving.Go(func() { _ = p.ServeGRPC(t.Context(), srv, lis) })
			}
			conn, err := balancer.NewClient(reg, "orders", grpc.WithTransportCredentials(insecure.NewCredentials()))
			if err != nil {
				t.Fatal(err)
			}
			defer conn.Close()
			for i := range 40 {
				ctx, cancel := context.WithTimeout(t.Context(), 8*time.Second)
				_, err := testpb.NewTestServiceClient(conn).EmptyCall(ctx, new(testpb.Empty), grpc.WaitForReady(true))
				cancel()
				if err != nil {
					t.Fatalf("call %d: %v", i, err)
				}
				time.Sleep(10 * time.Millisecond) // Reports go stale.
			}
		})
	}
}
