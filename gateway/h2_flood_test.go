package gateway_test

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
)

func TestFloodsEndTheConnection(t *testing.T) {
	t.Parallel()
	// This backend never completes the handshake, so requests stay pending and no response refills the client's flood allowance.
	fixture := startGatewayForH2C(t, listenLoopback(t).Addr().String(), gateway.Config{Limits: gateway.Limits{Streams: 100, ConnectTimeout: time.Hour}})
	openStream := func(h2Client *frameClient, endHeaders bool) {
		_ = h2Client.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: encodeGETHeaders("/"), EndHeaders: endHeaders})
	}
	sendTrailers := func(h2Client *frameClient, id uint32) {
		_ = h2Client.WriteHeaders(http2.HeadersFrameParam{StreamID: id, EndHeaders: true, EndStream: true})
	}
	sendMalformedRequest := func(h2Client *frameClient) { h2Client.sendGET("no slash") }
	for name, c := range map[string]struct{ setUp, repeat func(*frameClient) }{
		"pings":      {nil, func(h2Client *frameClient) { _ = h2Client.WritePing(false, [8]byte{}) }},
		"settings":   {nil, func(h2Client *frameClient) { _ = h2Client.WriteSettings() }},
		"priorities": {nil, func(h2Client *frameClient) { _ = h2Client.WritePriority(1, http2.PriorityParam{}) }},
		"resets":     {nil, func(h2Client *frameClient) { _ = h2Client.WriteRSTStream(h2Client.sendGET("/"), http2.ErrCodeCancel) }},
		"malformed":  {nil, sendMalformedRequest},
		"empty":      {func(h2Client *frameClient) { openStream(h2Client, true) }, func(h2Client *frameClient) { _ = h2Client.WriteData(1, false, nil) }},
		"continued":  {func(h2Client *frameClient) { openStream(h2Client, false) }, func(h2Client *frameClient) { _ = h2Client.WriteContinuation(1, false, nil) }},

		"resets provoked by windows":  {nil, func(h2Client *frameClient) { _ = h2Client.WriteWindowUpdate(h2Client.sendGET("/"), 1<<31-1) }},
		"resets provoked by data":     {nil, func(h2Client *frameClient) { _ = h2Client.WriteData(h2Client.sendGET("/"), true, []byte{0}) }},
		"resets provoked by trailers": {nil, func(h2Client *frameClient) { sendTrailers(h2Client, h2Client.sendGET("/")) }},
		"ends of a closed stream":     {sendMalformedRequest, func(h2Client *frameClient) { _ = h2Client.WriteData(1, true, nil) }},
		"trailers of a closed stream": {sendMalformedRequest, func(h2Client *frameClient) { sendTrailers(h2Client, 1) }},
	} {
		t.Run(name, func(t *testing.T) {
			h2Client := dialFrames(t, fixture.addr)
			flood := &frameClient{nextStreamID: 1}
			var frames strings.Builder
			flood.Framer = http2.NewFramer(&frames, nil)
			if c.setUp != nil {
				c.setUp(flood)
			}
			for range 10_000 {
				c.repeat(flood)
			}
			var sender sync.WaitGroup
			sender.Go(func() { _, _ = io.WriteString(h2Client.conn, frames.String()) })
			defer sender.Wait()
			h2Client.requireOutcome(0, "GOAWAY ENHANCE_YOUR_CALM")
		})
	}
}

func TestBulkCancellationsAreNotAFlood(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	fixture := startGatewayWithLimits(t, gateway.Limits{})
	h2Client := dialFrames(t, fixture.addr)
	for range 12 {
		var ids []uint32
		for range 2000 {
			ids = append(ids, h2Client.sendGET("/hold"))
		}
		testutil.WaitUntil(t, "all are in flight", func() bool { return fixture.gw.Stats().InFlight == len(ids) })
		time.Sleep(5 * time.Millisecond)
		for _, id := range ids {
			_ = h2Client.WriteRSTStream(id, http2.ErrCodeCancel)
		}
		h2Client.requireOutcome(h2Client.sendGET("/."), "400")
	}
}

func TestKeepalivesAndLargeHeadersAreNotAFlood(t *testing.T) {
	t.Parallel()
	h2Client := dialFrames(t, startGatewayWithLimits(t, gateway.Limits{Streams: 100}).addr)
	_ = h2Client.WriteWindowUpdate(0, 1<<30)
	h2Client.sendGET("/hold")
	for range 1000 {
		_ = h2Client.WritePing(false, [8]byte{})
	}
	// Each request has more CONTINUATION frames than its response adds to the flood allowance.
	block := encodeGETHeaders("/.", hpack.HeaderField{Name: "x", Value: strings.Repeat("X", 10<<10)})
	for ; h2Client.nextStreamID < 4000; h2Client.nextStreamID += 2 {
		_ = h2Client.WriteHeaders(http2.HeadersFrameParam{StreamID: h2Client.nextStreamID, BlockFragment: block[:1000], EndStream: true})
		for part := range slices.Chunk(block[1000:], 1100) {
			_ = h2Client.WriteContinuation(h2Client.nextStreamID, len(part) < 1100, part)
		}
	}
	h2Client.requireOutcome(h2Client.nextStreamID-2, "400")
}

// gRPC peers send a PING on receiving DATA. This test causes more PINGs than the burst of the flood allowance.
func TestBusyGRPCClientsAreNotAFlood(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	backend, _ := startGRPCBackend(t, nil)
	duplex := testutil.Must(startGatewayForH2C(t, backend, gateway.Config{Limits: gateway.Limits{Streams: 1}}).newGRPCClient().FullDuplexCall(newContext(t)))
	for range 6000 {
		_ = duplex.Send(&testpb.StreamingOutputCallRequest{ResponseParameters: []*testpb.ResponseParameters{{Size: 1}}})
		if _, err := duplex.Recv(); err != nil {
			t.Fatal(err)
		}
	}
}

// This test saturates every core, so it is not parallel.
func TestExpiringDeadlinesAreNotAFlood(t *testing.T) {
	testutil.SkipIfShort(t)
	backend, _ := startGRPCBackend(t, stubService{
		unary: func(ctx context.Context, _ *testpb.SimpleRequest) (*testpb.SimpleResponse, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		},
		duplex: func(stream testpb.TestService_FullDuplexCallServer) error {
			_, err := stream.Recv()
			return err
		},
	})
	// On a loaded machine the calls can delay the gateway's goroutines by seconds, so the timeouts are long.
	client := startGatewayForH2C(t, backend, gateway.Config{Limits: gateway.Limits{HeadTimeout: time.Hour, SilenceTimeout: time.Hour}}).newGRPCClient()
	otherStream := testutil.Must(client.FullDuplexCall(t.Context()))
	var callers sync.WaitGroup
	for range 2000 {
		callers.Go(func() {
			for range 15 {
				ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
				_, _ = client.UnaryCall(ctx, &testpb.SimpleRequest{})
				cancel()
			}
		})
	}
	callers.Wait()
	_ = otherStream.Send(&testpb.StreamingOutputCallRequest{})
	if _, err := otherStream.Recv(); !errors.Is(err, io.EOF) {
		t.Errorf("a stream on the same connection ended with %v", err)
	}
}
