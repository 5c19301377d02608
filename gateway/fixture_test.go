package gateway_test

import (
	"context"
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/interop"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/stats"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	testRoute       = "/grpc.testing.TestService/"
	maxMessageBytes = 64 << 20
)

var discardLogger = slog.New(slog.DiscardHandler)

// gatewayFixture is a registry client and a running gateway.
type gatewayFixture struct {
	t    testing.TB
	reg  *registry.Client
	gw   *gateway.Gateway
	addr string
	// stop drains the gateway and returns the result of Serve.
	stop func() error
}

func listenLoopback(t testing.TB) net.Listener {
	lis := testutil.Must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = lis.Close() })
	return lis
}

// newContext returns a context that ends with the test or after testutil.Timeout.
func newContext(t testing.TB) context.Context { return testutil.NewContext(t, testutil.Timeout) }

// startGateway starts a gateway. When the test ends, it checks that no connection, request or buffer remains.
func startGateway(t testing.TB, cfg gateway.Config) *gatewayFixture {
	return startGatewayOn(t, cfg, zootest.Start(t))
}

func startGatewayOn(t testing.TB, cfg gateway.Config, servers string, opts ...registry.Option) *gatewayFixture {
	reg := testutil.Must(registry.Connect(t.Context(), servers, append(opts, registry.WithLogger(discardLogger))...))
	t.Cleanup(func() {
		_ = reg.Zoo().Close() // Without a session, registrations do not linger for a second.
		_ = reg.Close()
	})
	if cfg.Logger == nil {
		cfg.Logger = discardLogger
	}
	lis := listenLoopback(t)
	fixture := &gatewayFixture{t: t, reg: reg, gw: testutil.Must(gateway.New(reg, cfg)), addr: lis.Addr().String()}
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error, 1)
	go func() { served <- fixture.gw.Serve(ctx, lis) }()
	fixture.stop = sync.OnceValue(func() error {
		cancel()
		return <-served
	})
	t.Cleanup(func() {
		if err := fixture.stop(); err != nil {
			t.Errorf("Serve: %v", err)
		}
		if st := fixture.gw.Stats(); st.Connections != 0 || st.InFlight != 0 || st.BufferedBytes != 0 {
			t.Errorf("after Serve: %d connections, %d requests, %d bytes", st.Connections, st.InFlight, st.BufferedBytes)
		}
	})
	testutil.WaitUntil(t, "the gateway is ready", fixture.gw.Ready)
	return fixture
}

// register registers inst, and returns once the gateway's view contains it.
func (f *gatewayFixture) register(inst registry.Instance) *registry.Registration {
	f.t.Helper()
	r := testutil.Must(f.reg.Register(inst))
	testutil.WaitUntil(f.t, "the gateway's view contains "+inst.Address, func() bool { return f.gw.Knows(inst.Service, inst.Address) })
	return r
}

func (f *gatewayFixture) deregister(r *registry.Registration, service, address string) {
	f.t.Helper()
	_ = r.Leave(newContext(f.t))
	testutil.WaitUntil(f.t, "the gateway's view omits "+address, func() bool { return !f.gw.Knows(service, address) })
}

func (f *gatewayFixture) getServiceStats(name string) stats.Service {
	for _, service := range f.gw.Stats().Services {
		if service.Name == name {
			return service
		}
	}
	return stats.Service{}
}

// startGRPCBackend serves impl, or gRPC's interop service if impl is nil, without Usher's provider package.
func startGRPCBackend(t testing.TB, impl testpb.TestServiceServer, opts ...grpc.ServerOption) (string, *grpc.Server) {
	if impl == nil {
		impl = interop.NewTestServer()
	}
	lis := listenLoopback(t)
	srv := grpc.NewServer(append(opts, grpc.MaxRecvMsgSize(maxMessageBytes))...)
	testpb.RegisterTestServiceServer(srv, impl)
	go func() { _ = srv.Serve(lis) }()
	t.Cleanup(srv.Stop)
	return lis.Addr().String(), srv
}

func (f *gatewayFixture) addGRPCBackend(impl testpb.TestServiceServer, opts ...grpc.ServerOption) (string, *grpc.Server) {
	addr, srv := startGRPCBackend(f.t, impl, opts...)
	f.register(registry.Instance{Service: "test", Address: addr, Routes: []string{testRoute}})
	return addr, srv
}

func dialGRPC(t testing.TB, addr string, opts ...grpc.DialOption) *grpc.ClientConn {
	conn := testutil.Must(grpc.NewClient(addr, append([]grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageBytes)),
		grpc.WithDisableRetry(),
	}, opts...)...))
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (f *gatewayFixture) newGRPCClient(opts ...grpc.DialOption) testpb.TestServiceClient {
	return testpb.NewTestServiceClient(dialGRPC(f.t, f.addr, opts...))
}

// stubService is a TestService that delegates to function fields.
type stubService struct {
	testpb.UnimplementedTestServiceServer
	unary  func(context.Context, *testpb.SimpleRequest) (*testpb.SimpleResponse, error)
	duplex func(testpb.TestService_FullDuplexCallServer) error
}

func (s stubService) UnaryCall(ctx context.Context, req *testpb.SimpleRequest) (*testpb.SimpleResponse, error) {
	return s.unary(ctx, req)
}

func (s stubService) FullDuplexCall(stream testpb.TestService_FullDuplexCallServer) error {
	return s.duplex(stream)
}

func newNamedService(name string) stubService {
	return stubService{unary: func(context.Context, *testpb.SimpleRequest) (*testpb.SimpleResponse, error) {
		return &testpb.SimpleResponse{ServerId: name}, nil
	}}
}

func echoPayload(_ context.Context, req *testpb.SimpleRequest) (*testpb.SimpleResponse, error) {
	return &testpb.SimpleResponse{Payload: req.Payload}, nil
}

func newPayload(size int) *testpb.Payload {
	body := make([]byte, size)
	for i := range body {
		body[i] = byte(i ^ i>>8 ^ i>>16)
	}
	return &testpb.Payload{Body: body}
}

func assertGRPCStatus(t testing.TB, err error, code codes.Code, reason string) {
	t.Helper()
	if st := status.Convert(err); st.Code() != code || !strings.Contains(st.Message(), reason) {
		t.Errorf("got %v, expected %v with %q", err, code, reason)
	}
}

func requireServedBy(t testing.TB, client testpb.TestServiceClient, name string) {
	t.Helper()
	for range 20 {
		if reply, err := client.UnaryCall(newContext(t), &testpb.SimpleRequest{}); reply.GetServerId() != name {
			t.Fatalf("served by %q (%v), expected %q", reply.GetServerId(), err, name)
		}
	}
}

// runInBackground runs serve until the test ends.
func runInBackground(t testing.TB, serve func(context.Context) error) {
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := serve(ctx); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(func() {
		cancel()
		serving.Wait()
	})
}

// startTCPServer calls serve for each connection, and closes the connection when serve returns or the test ends.
func startTCPServer(tb testing.TB, serve func(net.Conn)) (address string) {
	listener := listenLoopback(tb)
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			serving.Go(func() {
				defer conn.Close()
				defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
				serve(conn)
			})
		}
	})
	tb.Cleanup(func() {
		cancel()
		_ = listener.Close()
		serving.Wait()
	})
	return listener.Addr().String()
}
