package balancer_test

import (
	"context"
	"net"
	"sync"
	"testing"

	"google.golang.org/grpc"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/loadreport"
	"github.com/usherlb/usher/registry"
)

// startORCABackend starts a server that sends no Usher report, and the given utilization in ORCA.
func startORCABackend(t *testing.T, utilization float64) *backend {
	report := loadreport.ORCAReport{Utilization: utilization, RPS: 100}.Append(nil)
	addReport := func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		_ = grpc.SetTrailer(ctx, metadata.Pairs(loadreport.ORCAHeader, string(report)))
		return handler(ctx, request)
	}
	b := &backend{Listener: testutil.Must(net.Listen("tcp", "127.0.0.1:0")), server: grpc.NewServer(grpc.UnaryInterceptor(addReport), grpc.WaitForHandlers(true))}
	b.address = b.Addr().String()
	testpb.RegisterTestServiceServer(b.server, b)
	var serving sync.WaitGroup
	serving.Go(func() { _ = b.server.Serve(b) })
	t.Cleanup(func() {
		b.server.Stop()
		serving.Wait()
	})
	return b
}

func TestCallsFollowORCAUtilization(t *testing.T) {
	c := newCluster(t)
	idle := startORCABackend(t, 0.1)
	for _, b := range []*backend{idle, startORCABackend(t, 0.99), startORCABackend(t, 0.99)} {
		c.addInstance(registry.Instance{Address: b.address})
	}
	client := dial(t, c.servers)
	testutil.WaitUntil(t, "calls favour the idle server", func() bool { return client.measureShare(idle, 4, 200) > 0.8 })
}
