package sidecar

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/usherlb/usher/internal/meter"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/loadreport"
)

const instanceID = "prefix.id"

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func listenOnLoopback() net.Listener { return testutil.Must(net.Listen("tcp", "127.0.0.1:0")) }

type testProxy struct {
	address string
	meter   *meter.Meter
	// stop drains the proxy.
	stop func()
}

func startProxy(t *testing.T, upstream string, isHTTP2 bool, limit meter.Limit) testProxy {
	lis, loadMeter := listenOnLoopback(), meter.New(limit)
	proxy := New(Config{
		Upstream: upstream, IsHTTP2: isHTTP2, InstanceID: instanceID, Meter: loadMeter,
		DrainTimeout: testutil.Timeout, Logger: slog.New(slog.DiscardHandler),
	})
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error)
	go func() { served <- proxy.Serve(ctx, lis) }()
	stop := sync.OnceFunc(func() {
		cancel()
		testutil.AssertEqual(t, "Serve's error", <-served, nil)
		testutil.AssertEqual(t, "calls in flight after the drain", loadMeter.CountInFlight(), 0)
	})
	t.Cleanup(stop)
	return testProxy{lis.Addr().String(), loadMeter, stop}
}

// startHTTPUpstream serves HTTP/1.1 and h2c.
func startHTTPUpstream(t *testing.T, handler http.HandlerFunc) string {
	lis := listenOnLoopback()
	server := &http.Server{Handler: handler, Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = server.Serve(lis) }()
	t.Cleanup(func() { server.Close() })
	return lis.Addr().String()
}

func newHTTPClient(t *testing.T, isHTTP2 bool) *http.Client {
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetHTTP1(!isHTTP2)
	transport.Protocols.SetUnencryptedHTTP2(isHTTP2)
	t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: testutil.Timeout}
}

func dialGRPC(t *testing.T, address string) *grpc.ClientConn {
	conn := testutil.Must(grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy()))
	t.Cleanup(func() { conn.Close() })
	return conn
}

func runForBothProtocols(t *testing.T, test func(t *testing.T, isHTTP2 bool)) {
	t.Parallel()
	t.Run("http", func(t *testing.T) { test(t, false) })
	t.Run("h2c", func(t *testing.T) { test(t, true) })
}

func TestMessagesPassUnchanged(t *testing.T) {
	runForBothProtocols(t, func(t *testing.T, isHTTP2 bool) {
		upstream := startHTTPUpstream(t, func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			w.Header()["Seen"] = []string{r.Host, r.RequestURI, r.Header.Get("X-Forwarded-For"), r.Header.Get("X-Forwarded-Proto"), r.Trailer.Get("Sum")}
			w.Header().Set(loadreport.ShedHeader, instanceID)
			w.Header().Set("Trailer", "Result")
			_, _ = w.Write(body)
			w.Header().Set("Result", "complete")
		})
		proxy := startProxy(t, upstream, isHTTP2, meter.NoLimit)
		body := bytes.Repeat([]byte("0123456789"), 500_000)
		request := testutil.Must(http.NewRequest(http.MethodPost, "http://"+proxy.address+"/a//%62?c=d", io.MultiReader(bytes.NewReader(body))))
		request.Host, request.Trailer = "shop.example", http.Header{"Sum": {"42"}}
		request.Header = http.Header{"X-Forwarded-For": {"192.0.2.1"}, "X-Forwarded-Proto": {"https"}}
		response := testutil.Must(newHTTPClient(t, isHTTP2).Do(request))
		defer response.Body.Close()

		testutil.AssertEqual(t, "the body is echoed", bytes.Equal(testutil.Must(io.ReadAll(response.Body)), body), true)
		testutil.AssertEqual(t, "request", response.Header["Seen"], []string{"shop.example", "/a//%62?c=d", "192.0.2.1", "https", "42"})
		testutil.AssertEqual(t, "trailer", response.Trailer.Get("Result"), "complete")
		testutil.AssertEqual(t, "shed marker", response.Header.Get(loadreport.ShedHeader), "")
		testutil.AssertEqual(t, "load report", response.Header.Get(loadreport.HeaderName), loadreport.Report{}.Header())
	})
}

func TestUpgradeTunnelsBytesAndCountsAsAStream(t *testing.T) {
	runForBothProtocols(t, func(t *testing.T, isHTTP2 bool) {
		upstream := startHTTPUpstream(t, func(w http.ResponseWriter, _ *http.Request) {
			conn, buffered, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
			_, _ = io.Copy(conn, buffered.Reader)
		})
		proxy := startProxy(t, upstream, isHTTP2, meter.NoLimit)
		conn := testutil.Must(net.DialTCP("tcp", nil, testutil.Must(net.ResolveTCPAddr("tcp", proxy.address))))
		defer conn.Close()
		testutil.RequireNoError(t, conn.SetDeadline(time.Now().Add(testutil.Timeout)))
		testutil.Must(io.WriteString(conn, "GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"))
		reader := bufio.NewReader(conn)
		response := testutil.Must(http.ReadResponse(reader, nil))
		defer response.Body.Close()
		testutil.AssertEqual(t, "status", response.StatusCode, http.StatusSwitchingProtocols)
		testutil.AssertEqual(t, "streams", proxy.meter.Stats().Streams, 1)
		testutil.Must(io.WriteString(conn, "frame"))
		testutil.RequireNoError(t, conn.CloseWrite())
		testutil.AssertEqual(t, "echo", string(testutil.Must(io.ReadAll(reader))), "frame")
	})
}

func TestOnlyAnUndeliveredRequestIsMarkedAsRetryable(t *testing.T) {
	t.Parallel()
	const refusingAddress = "127.0.0.1:0"
	response := testutil.Must(newHTTPClient(t, false).Post("http://"+startProxy(t, refusingAddress, false, meter.NoLimit).address, "", nil))
	response.Body.Close()
	testutil.AssertEqual(t, "status", response.StatusCode, http.StatusServiceUnavailable)
	testutil.AssertEqual(t, "shed marker", response.Header.Get(loadreport.ShedHeader), instanceID)

	conn := dialGRPC(t, startProxy(t, refusingAddress, true, meter.NoLimit).address)
	err := conn.Invoke(t.Context(), "/test.Server/Get", &emptypb.Empty{}, &emptypb.Empty{})
	if err == nil || !strings.Contains(err.Error(), "REFUSED_STREAM") {
		t.Errorf("an undelivered gRPC call returned %v, expected REFUSED_STREAM", err)
	}

	aborting := startHTTPUpstream(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	response, err = newHTTPClient(t, false).Post("http://"+startProxy(t, aborting, false, meter.NoLimit).address, "", nil)
	if err == nil {
		response.Body.Close()
		t.Errorf("a request that the upstream aborted returned %s, expected a closed connection", response.Status)
	}
}

// startGRPCUpstream serves health checks, and echoes the messages of any other method.
func startGRPCUpstream(t *testing.T) string {
	lis := listenOnLoopback()
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, s grpc.ServerStream) error {
		s.SetTrailer(metadata.Pairs("result", "complete"))
		for s.RecvMsg(&emptypb.Empty{}) == nil {
			_ = s.SendMsg(&emptypb.Empty{})
		}
		return nil
	}))
	healthpb.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(lis) }()
	t.Cleanup(server.Stop)
	return lis.Addr().String()
}

// openStream opens a bidirectional stream, and returns it with the encoded response to its first message.
func openStream(t *testing.T, conn *grpc.ClientConn, method string) (grpc.ClientStream, []byte) {
	s := testutil.Must(conn.NewStream(testutil.NewContext(t, testutil.Timeout), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method))
	testutil.RequireNoError(t, s.SendMsg(&emptypb.Empty{}))
	var response emptypb.Empty
	testutil.RequireNoError(t, s.RecvMsg(&response))
	return s, response.ProtoReflect().GetUnknown()
}

func TestIdleGRPCStreamReleasesItsConcurrencySlot(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	proxy := startProxy(t, startGRPCUpstream(t), true, 1)
	conn := dialGRPC(t, proxy.address)
	openStream(t, conn, "/test.Server/Watch")
	testutil.WaitUntil(t, "the call counts as a stream", func() bool { return proxy.meter.Stats().Streams == 1 })
	var trailer metadata.MD
	testutil.RequireNoError(t, conn.Invoke(t.Context(), "/test.Server/Get", &emptypb.Empty{}, &emptypb.Empty{}, grpc.Trailer(&trailer)))
	testutil.AssertEqual(t, "ORCA reports", len(trailer[loadreport.ORCAHeader]), 1)
	testutil.AssertEqual(t, "trailer", trailer["result"], []string{"complete"})
	testutil.AssertEqual(t, "reported load", testutil.Must(loadreport.Parse(strings.Join(trailer[loadreport.HeaderName], ""))).InFlight, 1)
}

func TestControlStreamsAreNotLoadAndEndAtTheDrain(t *testing.T) {
	t.Parallel()
	proxy := startProxy(t, startGRPCUpstream(t), true, meter.NoLimit)
	conn := dialGRPC(t, proxy.address)
	watch := testutil.Must(healthpb.NewHealthClient(conn).Watch(testutil.NewContext(t, testutil.Timeout), &healthpb.HealthCheckRequest{}))
	testutil.Must(watch.Recv())
	probes, reply := openStream(t, conn, loadreport.ProbeMethod)
	testutil.AssertEqual(t, "reported load", testutil.Must(loadreport.Parse(reply)).InFlight, 0)
	testutil.AssertEqual(t, "instance id", loadreport.ParseInstanceID(reply), instanceID)
	proxy.stop()
	for _, s := range []grpc.ClientStream{watch, probes} {
		err := status.Convert(s.RecvMsg(&emptypb.Empty{}))
		testutil.AssertEqual(t, "code", err.Code(), codes.Unavailable)
		testutil.AssertEqual(t, "message", err.Message(), "the server is stopping")
	}
}

func FuzzScanMessages(f *testing.F) {
	f.Add([]byte{0, 0, 0, 0, 0, 0, 0, 0, 0, 2, 8, 1, 0, 0, 0, 0, 0}, uint8(3))
	f.Fuzz(func(t *testing.T, data []byte, splitIndex uint8) {
		var whole, split probeStream
		whole.scanMessages(data)
		index := min(int(splitIndex), len(data))
		split.scanMessages(data[:index])
		split.scanMessages(data[index:])
		testutil.AssertEqual(t, "state after two chunks", split, whole)
	})
}
