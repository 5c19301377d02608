package provider

import (
	"context"
	"errors"
	"io"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestResponsesReportOtherCallsInFlight(t *testing.T) {
	t.Parallel()
	s := startServer(t, newProvider(connectRegistry(t, zootest.Start(t))), listenOnLoopback())
	first, second := s.startBlockingCall(t.Context()), s.startBlockingCall(t.Context())
	s.waitForLoad(t, 2)
	if actual := s.call(t, codes.OK); actual.InFlight != 2 {
		t.Errorf("report = %+v", actual)
	}
	close(s.release)
	testutil.RequireNoError(t, <-first)
	testutil.RequireNoError(t, <-second)
	if actual := s.call(t, codes.OK); actual.InFlight != 0 || actual.Latency < 2*250*time.Microsecond || actual.ErrorRate != 0 {
		t.Errorf("report = %+v", actual)
	}
}

func TestOnlyServerErrorsRaiseTheErrorRate(t *testing.T) {
	t.Parallel()
	s := startServer(t, newProvider(connectRegistry(t, zootest.Start(t))), listenOnLoopback())

	ctx, cancel := context.WithCancel(t.Context())
	blocked := s.startBlockingCall(ctx)
	s.waitForLoad(t, 1)
	cancel()
	testutil.AssertEqual(t, "status code", status.Code(<-blocked), codes.Canceled)
	s.call(t, codes.NotFound) // follows the cancellation on the connection
	close(s.release)
	s.waitForLoad(t, 0)

	for _, code := range []codes.Code{codes.NotFound, codes.InvalidArgument, codes.Unauthenticated, codes.Canceled} {
		if actual := s.call(t, code); actual.ErrorRate != 0 || actual.Latency != 0 {
			t.Errorf("after %v the report is %+v", code, actual)
		}
	}
	if actual := s.call(t, codes.Internal); actual.ErrorRate != 0.031 || actual.Latency != 0 {
		t.Errorf("after one failure the report is %+v", actual)
	}
}

func TestStreamsAreLoadButNotLatency(t *testing.T) {
	t.Parallel()
	s := startServer(t, newProvider(connectRegistry(t, zootest.Start(t))), listenOnLoopback())
	stream := testutil.Must(s.client.FullDuplexCall(t.Context()))
	testutil.WaitUntil(t, "the stream is counted", func() bool { return s.Stats().Streams == 1 })
	s.waitForLoad(t, 1)
	_ = stream.CloseSend()
	if _, err := stream.Recv(); !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
	if actual := parseTrailerReport(t, stream.Trailer()); actual.InFlight != 0 || actual.Latency != 0 {
		t.Errorf("report = %+v", actual)
	}
}

func TestHealthAndReflectionAreNotLoad(t *testing.T) {
	t.Parallel()
	s := startServer(t, newProvider(connectRegistry(t, zootest.Start(t))), listenOnLoopback())
	health := healthpb.NewHealthClient(s.conn)
	testutil.Must(health.Check(t.Context(), &healthpb.HealthCheckRequest{}))
	testutil.Must(testutil.Must(health.Watch(t.Context(), &healthpb.HealthCheckRequest{})).Recv())
	reflecting := testutil.Must(reflectionpb.NewServerReflectionClient(s.conn).ServerReflectionInfo(t.Context()))
	_ = reflecting.Send(&reflectionpb.ServerReflectionRequest{MessageRequest: &reflectionpb.ServerReflectionRequest_ListServices{}})
	testutil.Must(reflecting.Recv())
	if actual := s.call(t, codes.NotFound); actual.InFlight != 0 || actual.Latency != 0 {
		t.Errorf("report = %+v", actual)
	}
}

func TestCallsCountWhileTheyWaitInTheUsersInterceptor(t *testing.T) {
	t.Parallel()
	waiting, interceptorResult := make(chan struct{}), make(chan error)
	gate := func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		waiting <- struct{}{}
		if err := <-interceptorResult; err != nil {
			return nil, err
		}
		return handler(ctx, req)
	}
	s := startServer(t, newProvider(connectRegistry(t, zootest.Start(t))), listenOnLoopback(), grpc.ChainUnaryInterceptor(gate))
	close(s.release)
	for _, err := range []error{nil, status.Error(codes.ResourceExhausted, "busy")} {
		blocked := s.startBlockingCall(t.Context())
		<-waiting
		if actual := s.meter.CountInFlight(); actual != 1 {
			t.Errorf("load = %d while a call waits", actual)
		}
		interceptorResult <- err
		if actual := <-blocked; status.Code(actual) != status.Code(err) {
			t.Errorf("the call ended with %v, expected %v", actual, err)
		}
		s.waitForLoad(t, 0)
	}
}

func TestCallsThatReachNoHandlerAreUncounted(t *testing.T) {
	t.Parallel()
	refuse := grpc.InTapHandle(func(ctx context.Context, info *tap.Info) (context.Context, error) {
		if info.FullMethodName == "/refused/Method" {
			return nil, status.Error(codes.PermissionDenied, "no")
		}
		return ctx, nil
	})
	s := startServer(t, newProvider(connectRegistry(t, zootest.Start(t))), listenOnLoopback(), refuse, grpc.MaxRecvMsgSize(10))
	large := &testpb.SimpleRequest{Payload: &testpb.Payload{Body: make([]byte, 100)}}
	for method, expected := range map[string]codes.Code{
		"/refused/Method": codes.PermissionDenied,
		"/unknown/Method": codes.Unimplemented,
		testpb.TestService_UnaryCall_FullMethodName: codes.ResourceExhausted,
	} {
		if err := s.conn.Invoke(t.Context(), method, large, &testpb.Empty{}); status.Code(err) != expected {
			t.Errorf("%s ended with %v, expected %v", method, err, expected)
		}
		s.waitForLoad(t, 0)
	}
}

func TestARecoveredPanicIsAnError(t *testing.T) {
	t.Parallel()
	p := newProvider(connectRegistry(t, zootest.Start(t)))
	func() {
		defer func() { _ = recover() }()
		_, _ = p.interceptUnary(t.Context(), nil, &grpc.UnaryServerInfo{}, func(context.Context, any) (any, error) { panic("bug") })
	}()
	if actual := p.meter.BuildReport(); actual.InFlight != 0 || actual.ErrorRate == 0 {
		t.Errorf("report = %+v", actual)
	}
}
