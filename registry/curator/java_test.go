package curator_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/peer"

	_ "github.com/usherlb/usher/balancer/curator"
	"github.com/usherlb/usher/internal/javatest"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/curator"
	"github.com/usherlb/usher/registry/provider"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func listenOnLoopback(t *testing.T) (lis net.Listener, port int) {
	t.Helper()
	lis, err := net.Listen("tcp", "127.0.0.1:0")
	testutil.RequireNoError(t, err)
	return lis, lis.Addr().(*net.TCPAddr).Port
}

func TestCuratorAndUsherFindEachOther(t *testing.T) {
	testutil.SkipIfShort(t)
	const root = "/shop/discovery"
	program := javatest.Compile(t, "testdata/Peer.java", "testdata/ZookeeperInstance.java")
	servers := zootest.Start(t)
	t.Setenv("USHER_ZK", servers)
	java := program.Start(t, "Peer", servers, root)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	reg, err := registry.Connect(ctx, servers, registry.WithLogger(slog.New(slog.DiscardHandler)), registry.WithZone(""))
	testutil.RequireNoError(t, err)
	defer reg.Close()
	waitForResponse := func(request, expected string) {
		t.Helper()
		testutil.WaitUntilNoError(t, func() error {
			if actual := java.RoundTrip(request); actual != expected {
				return fmt.Errorf("%s: got %q, expected %q", request, actual, expected)
			}
			return nil
		})
	}

	// Java finds a provider, and a Spring instance, until they leave.
	lis, port := listenOnLoopback(t)
	p := provider.New(reg, registry.Instance{Service: "ledger"}, provider.WithLinger(0), provider.AlsoIn(curator.Layout{Root: root}))
	serveCtx, stop := context.WithCancel(ctx)
	serveResult := make(chan error, 1)
	go func() { serveResult <- p.ServeGRPC(serveCtx, grpc.NewServer(p.ServerOptions()...), lis) }()
	defer func() { stop(); testutil.RequireNoError(t, <-serveResult) }()
	waitForResponse("find plain ledger", fmt.Sprintf("ledger grpc://127.0.0.1:%d enabled=true", port))

	billing, err := reg.Register(
		registry.Instance{Service: "billing", Address: lis.Addr().String(), Metadata: map[string]string{"zone": "b"}},
		registry.OnlyIn(curator.Layout{Root: root, Spring: true}))
	testutil.RequireNoError(t, err)
	waitForResponse("find spring billing",
		fmt.Sprintf("billing http://127.0.0.1:%d enabled=true {gRPC_port=%[1]d, instance_status=UP, zone=b}", port))
	testutil.RequireNoError(t, billing.Close())
	waitForResponse("find spring billing", "")
	stop()
	waitForResponse("find plain ledger", "")

	// gRPC calls the servers that Java registers.
	for _, kind := range []string{"plain", "spring"} {
		lis, port := listenOnLoopback(t)
		srv := grpc.NewServer()
		grpc_health_v1.RegisterHealthServer(srv, health.NewServer())
		go func() { _ = srv.Serve(lis) }()
		defer srv.Stop()
		waitForResponse(fmt.Sprintf("register %s %[1]s-stock %d", kind, port), "registered")

		conn, err := grpc.NewClient("curator:///"+kind+"-stock?root="+root, grpc.WithTransportCredentials(insecure.NewCredentials()))
		testutil.RequireNoError(t, err)
		defer conn.Close()
		var called peer.Peer
		_, err = grpc_health_v1.NewHealthClient(conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{}, grpc.Peer(&called), grpc.WaitForReady(true))
		testutil.RequireNoError(t, err)
		if called.Addr.String() != lis.Addr().String() {
			t.Errorf("%s: called %v, expected %v", kind, called.Addr, lis.Addr())
		}
	}
}
