package gateway_test

import (
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
)

func TestGatewayHonorsHealthAndDoesNotBlockGracefulStop(t *testing.T) {
	t.Parallel()
	fixture := startGateway(t, gateway.Config{})
	srv, checker, lis := grpc.NewServer(), health.NewServer(), listenLoopback(t)
	healthpb.RegisterHealthServer(srv, checker)
	testpb.RegisterTestServiceServer(srv, newNamedService("checked"))
	go func() { _ = srv.Serve(lis) }()
	fixture.register(registry.Instance{Service: "test", Address: lis.Addr().String(), Routes: []string{testRoute}})
	client := fixture.newGRPCClient()
	requireServedBy(t, client, "checked")

	checker.Shutdown()
	testutil.WaitUntil(t, "it is unhealthy", func() bool { return fixture.getServiceStats("test").Endpoints[0].State == "unhealthy" })
	fixture.addGRPCBackend(newNamedService("other"))
	requireServedBy(t, client, "other")
	srv.GracefulStop()
}
