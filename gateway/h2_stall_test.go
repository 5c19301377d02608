package gateway_test

import (
	"context"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/http2"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
)

func TestStalledStreamsAreResetButSlowStreamIsNot(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	const budget, stalled = 1 << 20, 64
	fixture := startGatewayWithLimits(t, gateway.Limits{BufferBytes: budget})
	h2Client := dialFrames(t, fixture.addr, http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0})
	_ = h2Client.WriteWindowUpdate(0, 1<<30)
	slow := h2Client.sendGET("/endless")
	h2Client.requireOutcome(slow, "200")
	oldest := h2Client.sendGET("/endless")
	testutil.WaitUntil(t, "two streams are buffered", func() bool { return fixture.gw.Stats().BufferedBytes > 100<<10 })
	for range stalled {
		h2Client.sendGET("/endless")
	}

	// The slow stream keeps reading one byte at a time.
	reset := map[uint32]bool{}
	testutil.WaitUntil(t, "the buffered bytes are within the budget", func() bool {
		_ = h2Client.WriteWindowUpdate(slow, 1)
		for {
			switch f := testutil.Must(h2Client.ReadFrame()).(type) {
			case *http2.RSTStreamFrame:
				reset[f.StreamID] = true
				// A request that is read after the buffers have exceeded the hard limit is refused instead.
				isRefused := f.StreamID > oldest && f.ErrCode == http2.ErrCodeRefusedStream
				if f.StreamID == slow || f.ErrCode != http2.ErrCodeEnhanceYourCalm && !isRefused {
					t.Fatalf("received %v with %v, expected ENHANCE_YOUR_CALM on a stalled stream", f, f.ErrCode)
				}
			case *http2.DataFrame:
				bufferedBytes := fixture.gw.Stats().BufferedBytes
				if bufferedBytes > (stalled+2)*100<<10 {
					t.Fatalf("%d bytes are buffered", bufferedBytes)
				}
				return reset[oldest] && bufferedBytes <= budget
			}
		}
	})
	if fixture.gw.Stats().InFlight < 2 {
		t.Error("every stalled stream was reset, expected only enough to meet the budget")
	}
	fixture.requireStatusOnBothProtocols("200")
	_ = h2Client.conn.Close()
	testutil.WaitUntil(t, "no bytes are buffered", func() bool { return fixture.gw.Stats().BufferedBytes == 0 })
}

func TestFullBuffersRefuseRequests(t *testing.T) {
	t.Parallel()
	fixture := startGatewayWithLimits(t, gateway.Limits{BufferBytes: 40 << 10})
	h2Client := dialFrames(t, fixture.addr, http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0})
	id := h2Client.sendGET("/endless")
	ctx, stop := context.WithCancel(t.Context())
	var reader sync.WaitGroup
	defer reader.Wait()
	defer stop()
	reader.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			_ = h2Client.WriteWindowUpdate(id, 1)
		}
	})
	testutil.WaitUntil(t, "a full window is buffered", func() bool { return fixture.gw.Stats().BufferedBytes >= 60<<10 })
	fixture.requireStatusOnBothProtocols("503")
}

func TestClientsThatNeverReadAreClosed(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	fixture := startGatewayWithLimits(t, gateway.Limits{BufferBytes: 16 << 10, HeadTimeout: time.Second})
	for _, request := range []func(){
		func() { dialAndSend(t, fixture.addr, formatGET("/endless")) },
		func() {
			h2Client := dialFrames(t, fixture.addr, http2.Setting{ID: http2.SettingInitialWindowSize, Val: 1 << 30})
			_ = h2Client.WriteWindowUpdate(0, 1<<30)
			h2Client.sendGET("/endless")
		},
	} {
		before := fixture.getServiceStats("only").Latency.Sum
		request()
		testutil.WaitUntil(t, "the request ended", func() bool { return fixture.getServiceStats("only").Latency.Sum > before })
		testutil.WaitUntil(t, "no buffer, request or connection remains", func() bool {
			st := fixture.gw.Stats()
			return st.BufferedBytes == 0 && st.InFlight == 0 && st.Connections == 0
		})
	}
}

// A default grpc-go server closes a connection at the third early PING. Here it receives about ten keepalive checks.
func TestStreamsOutliveEveryTimeout(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	const timeout = 500 * time.Millisecond
	limits := gateway.Limits{HeadTimeout: timeout, IdleTimeout: timeout, SilenceTimeout: timeout, ConnectTimeout: 2 * timeout}
	for name, messageCount := range map[string]int{"idle": 1, "active": 60} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			backend, _ := startGRPCBackend(t, nil)
			client := startGatewayForH2C(t, backend, gateway.Config{Limits: limits}).newGRPCClient()
			duplex, upload := testutil.Must(client.FullDuplexCall(newContext(t))), testutil.Must(client.StreamingInputCall(newContext(t)))
			for range messageCount {
				time.Sleep(6 * timeout / time.Duration(messageCount))
				_ = upload.Send(&testpb.StreamingInputCallRequest{Payload: newPayload(1)})
				_ = duplex.Send(&testpb.StreamingOutputCallRequest{ResponseParameters: []*testpb.ResponseParameters{{Size: 1}}})
				if _, err := duplex.Recv(); err != nil {
					t.Fatal(err)
				}
			}
			if res, err := upload.CloseAndRecv(); int(res.GetAggregatedPayloadSize()) != messageCount {
				t.Errorf("the upload ended with %v, %v", res, err)
			}
		})
	}
}

func TestKeepaliveTimeoutClosesUnresponsiveBackend(t *testing.T) {
	t.Parallel()
	backend := startTCPServer(t, func(conn net.Conn) {
		_ = http2.NewFramer(conn, nil).WriteSettings()
		_, _ = io.Copy(io.Discard, conn)
	})
	fixture := startGatewayForH2C(t, backend, gateway.Config{Limits: gateway.Limits{SilenceTimeout: 50 * time.Millisecond}})
	h2Client := dialFrames(t, fixture.addr)
	h2Client.requireOutcome(h2Client.sendGET("/"), "502")
}
