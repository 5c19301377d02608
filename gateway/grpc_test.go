package gateway_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/interop"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	protobuf "google.golang.org/protobuf/proto"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/loadreport"
)

// The interop cases exit the process when they fail.
func TestInterop(t *testing.T) {
	t.Parallel()
	fixture := startGateway(t, gateway.Config{})
	fixture.addGRPCBackend(nil)
	conn := dialGRPC(t, fixture.addr)
	client := testpb.NewTestServiceClient(conn)
	for name, run := range map[string]func(context.Context, testpb.TestServiceClient, ...grpc.CallOption){
		"empty_unary":                 interop.DoEmptyUnaryCall,
		"large_unary":                 interop.DoLargeUnaryCall,
		"client_streaming":            interop.DoClientStreaming,
		"server_streaming":            interop.DoServerStreaming,
		"ping_pong":                   interop.DoPingPong,
		"empty_stream":                interop.DoEmptyStream,
		"timeout_on_sleeping_server":  interop.DoTimeoutOnSleepingServer,
		"cancel_after_begin":          interop.DoCancelAfterBegin,
		"cancel_after_first_response": interop.DoCancelAfterFirstResponse,
		"custom_metadata":             interop.DoCustomMetadata,
		"status_code_and_message":     interop.DoStatusCodeAndMessage,
		"special_status_message":      interop.DoSpecialStatusMessage,
	} {
		t.Run(name, func(t *testing.T) { run(newContext(t), client, grpc.WaitForReady(true)) })
	}
	interop.DoUnimplementedMethod(newContext(t), conn)
	interop.DoUnimplementedService(newContext(t), testpb.NewUnimplementedServiceClient(conn))
	interop.DoPickFirstUnary(newContext(t), testpb.NewTestServiceClient(dialGRPC(t, startGatewayWithNamedBackend(t).addr)))
	if actual := fixture.getServiceStats("test").Requests["OK"]; actual < 7 {
		t.Errorf("counted %d successful calls", actual)
	}
}

func startGatewayWithNamedBackend(t *testing.T) *gatewayFixture {
	fixture := startGateway(t, gateway.Config{})
	fixture.addGRPCBackend(newNamedService("only"))
	return fixture
}

func TestLargeMessagesPassBothWays(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	fixture := startGateway(t, gateway.Config{})
	fixture.addGRPCBackend(stubService{unary: echoPayload})
	client, ctx := fixture.newGRPCClient(), newContext(t)
	var calls errgroup.Group
	for _, size := range []int{32 << 20, 1 << 20, 65530, 65531, 65536, 16379, 16384, 1} {
		calls.Go(func() error {
			sent := newPayload(size)
			reply, err := client.UnaryCall(ctx, &testpb.SimpleRequest{Payload: sent})
			if err == nil && !bytes.Equal(reply.Payload.Body, sent.Body) {
				err = errors.New("the body changed")
			}
			return err
		})
	}
	testutil.RequireNoError(t, calls.Wait())
}

func TestImmediateErrorMatchesADirectCall(t *testing.T) {
	t.Parallel()
	failure := testutil.Must(status.New(codes.FailedPrecondition, "no\tstock: 100% ☹").WithDetails(newPayload(300)))
	fixture := startGateway(t, gateway.Config{})
	addr, _ := fixture.addGRPCBackend(stubService{
		unary: func(ctx context.Context, _ *testpb.SimpleRequest) (*testpb.SimpleResponse, error) {
			_ = grpc.SetTrailer(ctx, metadata.Pairs("k", "1", "k", "2"))
			return nil, failure.Err()
		},
		duplex: func(testpb.TestService_FullDuplexCallServer) error { return nil },
	})
	for _, target := range []string{addr, fixture.addr} {
		client := testpb.NewTestServiceClient(dialGRPC(t, target))
		var header, trailer metadata.MD
		_, err := client.UnaryCall(newContext(t), &testpb.SimpleRequest{}, grpc.Header(&header), grpc.Trailer(&trailer))
		if !protobuf.Equal(status.Convert(err).Proto(), failure.Proto()) || len(header) != 0 || strings.Join(trailer["k"], "") != "12" {
			t.Errorf("via %s: %v, header %v, trailer %v", target, err, header, trailer)
		}
		if _, err := testutil.Must(client.FullDuplexCall(newContext(t))).Recv(); !errors.Is(err, io.EOF) {
			t.Errorf("via %s: an empty stream ended with %v", target, err)
		}
	}
}

func TestBackendSeesTheCallersContext(t *testing.T) {
	t.Parallel()
	seen := make(chan context.Context, 1)
	fixture := startGateway(t, gateway.Config{})
	fixture.addGRPCBackend(stubService{unary: func(ctx context.Context, _ *testpb.SimpleRequest) (*testpb.SimpleResponse, error) {
		seen <- ctx
		<-ctx.Done()
		return nil, ctx.Err()
	}})
	long := strings.Repeat("x", 60<<10)
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	ctx = metadata.AppendToOutgoingContext(ctx, "long", long, "x-forwarded-for", "forged")
	ended := make(chan error, 1)
	client := fixture.newGRPCClient()
	go func() {
		_, err := client.UnaryCall(ctx, &testpb.SimpleRequest{})
		ended <- err
	}()

	var backendCtx context.Context
	select {
	case backendCtx = <-seen:
	case err := <-ended:
		t.Fatal(err)
	}
	md, _ := metadata.FromIncomingContext(backendCtx)
	if md["long"][0] != long || strings.Join(md["x-forwarded-for"], ",") != "127.0.0.1" || len(md["x-request-id"]) != 1 || md[":authority"][0] != fixture.addr {
		delete(md, "long")
		t.Errorf("the backend saw %v", md)
	}
	if end, _ := backendCtx.Deadline(); time.Until(end) < 59*time.Minute || time.Until(end) > 61*time.Minute {
		t.Errorf("the deadline is in %v", time.Until(end))
	}
	cancel()
	testutil.WaitUntil(t, "the backend's call is cancelled", func() bool { return backendCtx.Err() != nil })
	assertGRPCStatus(t, <-ended, codes.Canceled, "")
}

func TestLoadReportsAreNotForwardedToClients(t *testing.T) {
	t.Parallel()
	fixture := startGateway(t, gateway.Config{})
	fixture.addGRPCBackend(stubService{unary: func(ctx context.Context, _ *testpb.SimpleRequest) (*testpb.SimpleResponse, error) {
		report := loadreport.Report{InFlight: 3}.Append(nil)
		return &testpb.SimpleResponse{}, grpc.SetTrailer(ctx, metadata.Pairs(loadreport.HeaderName, string(report), "own", "kept"))
	}})
	var trailer metadata.MD
	testutil.Must(fixture.newGRPCClient().UnaryCall(newContext(t), &testpb.SimpleRequest{}, grpc.Trailer(&trailer)))
	if len(trailer) != 1 || trailer["own"][0] != "kept" {
		t.Errorf("trailer = %v", trailer)
	}
}

func TestStalledStreamDoesNotBlockOtherStreams(t *testing.T) {
	t.Parallel()
	allSent := make(chan struct{})
	fixture := startGateway(t, gateway.Config{})
	fixture.addGRPCBackend(stubService{unary: echoPayload, duplex: func(stream testpb.TestService_FullDuplexCallServer) error {
		reply := &testpb.StreamingOutputCallResponse{Payload: newPayload(32 << 10)}
		for range 1000 {
			if err := stream.Send(reply); err != nil {
				return err
			}
		}
		close(allSent)
		return nil
	}})
	client := fixture.newGRPCClient(grpc.WithStaticStreamWindowSize(1 << 16))
	stream := testutil.Must(client.FullDuplexCall(newContext(t)))
	testutil.WaitUntil(t, "the gateway buffers the stalled stream", func() bool { return fixture.gw.Stats().BufferedBytes > 0 })
	for range 200 {
		testutil.Must(client.UnaryCall(newContext(t), &testpb.SimpleRequest{Payload: newPayload(1000)}))
	}
	select {
	case <-allSent:
		t.Fatal("the backend sent 32 MB without backpressure")
	default:
	}
	if bufferedBytes := fixture.gw.Stats().BufferedBytes; bufferedBytes > 1<<20 {
		t.Errorf("one stalled stream holds %d bytes", bufferedBytes)
	}
	for range 1000 {
		if actual := testutil.Must(stream.Recv()); len(actual.Payload.Body) != 32<<10 {
			t.Fatalf("a message has %d bytes", len(actual.Payload.Body))
		}
	}
}
