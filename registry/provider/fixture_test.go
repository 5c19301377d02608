package provider

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/loadreport"
	"github.com/usherlb/usher/registry"
)

const service = "orders"

var plaintext = grpc.WithTransportCredentials(insecure.NewCredentials())

func TestMain(m *testing.M) {
	// These tests mostly wait, so by default more of them run at once than there are cores.
	if err := flag.Set("test.parallel", "64"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

func connectRegistry(t *testing.T, zk string, opts ...registry.Option) *registry.Client {
	opts = append([]registry.Option{registry.WithLogger(slog.New(slog.DiscardHandler))}, opts...)
	reg := testutil.Must(registry.Connect(t.Context(), zk, opts...))
	t.Cleanup(func() { reg.Close() })
	return reg
}

func listenOnLoopback() net.Listener { return testutil.Must(net.Listen("tcp", "127.0.0.1:0")) }

// waitForView returns the first view of the service for which condition is true.
func waitForView(t *testing.T, reg *registry.Client, condition func(*registry.View) bool) *registry.View {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testutil.Timeout)
	defer cancel()
	watcher := testutil.Must(reg.Watch(service))
	defer watcher.Close()
	var last *registry.View
	for {
		view, err := watcher.Next(ctx, last)
		if err != nil {
			t.Fatalf("%v; the last view was %+v", err, last)
		}
		last = view
		if condition(view) {
			return view
		}
	}
}

func hasInstanceCount(n int) func(*registry.View) bool {
	return func(v *registry.View) bool { return len(v.Instances) == n }
}

// backend answers UnaryCall with the requested status. EmptyCall blocks until release is closed, even if the call
// is canceled.
type backend struct {
	testpb.UnimplementedTestServiceServer
	release chan struct{}
}

func (backend) UnaryCall(_ context.Context, req *testpb.SimpleRequest) (*testpb.SimpleResponse, error) {
	time.Sleep(500 * time.Microsecond)
	return &testpb.SimpleResponse{}, status.Error(codes.Code(req.GetResponseStatus().GetCode()), "requested status")
}

func (b backend) EmptyCall(ctx context.Context, _ *testpb.Empty) (*testpb.Empty, error) {
	<-b.release
	if ctx.Err() != nil {
		return nil, status.Error(codes.Internal, "the database call was interrupted")
	}
	return &testpb.Empty{}, nil
}

func (backend) FullDuplexCall(stream testpb.TestService_FullDuplexCallServer) error {
	_, _ = stream.Recv()
	time.Sleep(500 * time.Microsecond)
	return nil
}

// server is a running ServeGRPC with a direct connection to it.
type server struct {
	*Provider
	backend
	srv    *grpc.Server
	conn   *grpc.ClientConn
	client testpb.TestServiceClient
	cancel context.CancelFunc
	done   chan struct{}
	err    error // ServeGRPC's result, once done is closed
}

func newProvider(reg *registry.Client, opts ...Option) *Provider {
	return New(reg, registry.Instance{Service: service}, append([]Option{WithLinger(0)}, opts...)...)
}

// startServer runs p on lis, with the server options after those of p.
func startServer(t *testing.T, p *Provider, lis net.Listener, after ...grpc.ServerOption) *server {
	s := &server{Provider: p, release: make(chan struct{}), done: make(chan struct{})}
	s.srv = grpc.NewServer(append(p.ServerOptions(), after...)...)
	testpb.RegisterTestServiceServer(s.srv, s.backend)
	healthpb.RegisterHealthServer(s.srv, health.NewServer())
	reflection.Register(s.srv)
	_, port, _ := net.SplitHostPort(lis.Addr().String())
	s.conn = testutil.Must(grpc.NewClient("127.0.0.1:"+port, plaintext))
	s.client = testpb.NewTestServiceClient(s.conn)

	var ctx context.Context
	ctx, s.cancel = context.WithCancel(t.Context())
	go func() {
		defer close(s.done)
		s.err = p.ServeGRPC(ctx, s.srv, lis)
	}()
	t.Cleanup(func() {
		s.conn.Close()
		<-s.done
	})
	return s
}

func (s *server) waitForExit(t *testing.T) error {
	t.Helper()
	select {
	case <-s.done:
	case <-time.After(testutil.Timeout):
		t.Fatal("ServeGRPC did not return")
	}
	return s.err
}

func (s *server) waitForLoad(t *testing.T, expected int) {
	t.Helper()
	testutil.WaitUntil(t, fmt.Sprintf("the load is %d", expected), func() bool { return s.meter.CountInFlight() == expected })
}

// startBlockingCall starts a call that lasts until release is closed.
func (s *server) startBlockingCall(ctx context.Context) <-chan error {
	result := make(chan error, 1)
	go func() {
		_, err := s.client.EmptyCall(ctx, &testpb.Empty{})
		result <- err
	}()
	return result
}

// call makes a call that ends with code, and returns the report on its response.
func (s *server) call(t *testing.T, code codes.Code) loadreport.Report {
	t.Helper()
	var trailer metadata.MD
	req := &testpb.SimpleRequest{ResponseStatus: &testpb.EchoStatus{Code: int32(code)}}
	if _, err := s.client.UnaryCall(t.Context(), req, grpc.Trailer(&trailer)); status.Code(err) != code {
		t.Fatalf("the call ended with %v, expected %v", err, code)
	}
	return parseTrailerReport(t, trailer)
}

func parseTrailerReport(t *testing.T, trailer metadata.MD) loadreport.Report {
	t.Helper()
	values := trailer.Get(loadreport.HeaderName)
	if len(values) != 1 {
		t.Fatalf("the trailer has %d reports", len(values))
	}
	return testutil.Must(loadreport.Parse(values[0]))
}
