package gateway_test

import (
	"bytes"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/zootest"
)

// frameHandler handles one frame of a connection.
type frameHandler func(*http2.Framer, http2.Frame)

// startFrameBackend serves HTTP/2 with the given settings, and calls newHandler for each connection.
func startFrameBackend(t *testing.T, settings []http2.Setting, newHandler func() frameHandler) string {
	return startTCPServer(t, func(conn net.Conn) {
		readText(conn, len(http2.ClientPreface))
		framer, handle := http2.NewFramer(conn, conn), newHandler()
		_ = framer.WriteSettings(settings...)
		for frame, err := framer.ReadFrame(); err == nil; frame, err = framer.ReadFrame() {
			if f, ok := frame.(*http2.SettingsFrame); ok && !f.IsAck() {
				_ = framer.WriteSettingsAck()
			}
			handle(framer, frame)
		}
	})
}

func writeResponseHeaders(framer *http2.Framer, streamID uint32, fields ...hpack.HeaderField) {
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for _, f := range append([]hpack.HeaderField{{Name: ":status", Value: "200"}}, fields...) {
		f.Sensitive = true
		_ = encoder.WriteField(f)
	}
	_ = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: streamID, BlockFragment: block.Bytes(), EndHeaders: true})
}

func TestHTTP2ResponseHeadersAreNormalized(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, value, expectedName, expectedValue, expectedReply string }{
		{"X-Build", "7", "x-build", "7", "200 ok"},
		{"x-build ", " 7 ", "x-build", "7", "200 ok"},
		{"content-length", "2, 2", "content-length", "2", "200 ok"},
		{"Content-Length", "2", "content-length", "2", "200 ok"},
		{"connection", "keep-alive", "connection", "", "200 ok"},
		{"Keep-Alive", "timeout=5", "keep-alive", "", "200 ok"},
		{"transfer-encoding", "chunked", "transfer-encoding", "", "200 ok"},
		{"transfer-encoding", "gzip", "transfer-encoding", "", "502"},
		{"content-length", "2, 3", "x", "", "502"},
		{"X-Build", "7\r\nx: y", "x", "", "502"},
	} {
		t.Run(c.name+"="+c.value, func(t *testing.T) {
			t.Parallel()
			backend := startFrameBackend(t, nil, func() frameHandler {
				return func(framer *http2.Framer, frame http2.Frame) {
					if f, ok := frame.(*http2.HeadersFrame); ok {
						writeResponseHeaders(framer, f.StreamID, hpack.HeaderField{Name: c.name, Value: c.value})
						_ = framer.WriteData(f.StreamID, true, []byte("ok"))
					}
				}
			})
			client := newHTTPClient(t, protocolH2C, startGatewayForH2C(t, backend, gateway.Config{}).addr)
			response := client.openResponse(client.newRequest("POST", "/", nil))
			assertText(t, response.Header.Get(c.expectedName), c.expectedValue)
			assertPrefix(t, summarizeResponse(&response, nil), c.expectedReply)
		})
	}
}

func TestEquivalentHTTP2RequestsAreAccepted(t *testing.T) {
	t.Parallel()
	backend := startH2CBackend(t, func(w http.ResponseWriter, r *http.Request) {
		if te := r.Header.Get("te"); te != "" && te != "trailers" {
			w.WriteHeader(http.StatusTeapot)
		}
	})
	p := dialFrames(t, startGatewayForH2C(t, backend, gateway.Config{}).addr)
	p.requireOutcome(p.sendGET("/", hpack.HeaderField{Name: "te", Value: "Trailers"}), "200")
	p.requireOutcome(p.sendGET("/", hpack.HeaderField{Name: "host", Value: "A:80"}), "200")
	p.requireOutcome(p.sendGET("/", hpack.HeaderField{Name: "host", Value: "a:443"}), "PROTOCOL_ERROR")
	p.requireOutcome(p.sendGET("/", hpack.HeaderField{Name: "te", Value: "gzip"}), "PROTOCOL_ERROR")
	p.requireOutcome(p.sendGET("/", hpack.HeaderField{Name: "X-Build", Value: "7"}), "PROTOCOL_ERROR")
	p.requireOutcome(p.sendGET("/", hpack.HeaderField{Name: "connection", Value: "close"}), "PROTOCOL_ERROR")
}

func TestCurlShowsEarly413(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	zootest.Need(t, "curl")
	upload := filepath.Join(t.TempDir(), "upload")
	testutil.RequireNoError(t, os.WriteFile(upload, make([]byte, 8<<20), 0o600))
	for _, protocol := range []string{protocolHTTP11, protocolH2C} {
		fixture := startGateway(t, gateway.Config{})
		fixture.addHTTPBackend(protocol, func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, "too large", http.StatusRequestEntityTooLarge)
		})
		for path, expected := range map[string]string{"/": "too large\n413", "/a/../b": "\n400"} {
			for range 3 {
				output, err := exec.CommandContext(newContext(t), "curl", "-q", "-sS", "--noproxy", "*", "--http2-prior-knowledge", "--path-as-is",
					"-w", "%{http_code}", "--data-binary", "@"+upload, "http://"+fixture.addr+path).CombinedOutput()
				if err != nil || !strings.HasSuffix(string(output), expected) {
					t.Errorf("%s backend, path %s: curl printed %q, %v; expected %q", protocol, path, output, err, expected)
				}
			}
		}
	}
}

func TestRefusedUploadIsResetAfterTheResponse(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	p := dialFrames(t, startGatewayWithLimits(t, gateway.Limits{}).addr)
	_ = p.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: encodeGETHeaders("/."), EndHeaders: true})
	p.requireOutcome(1, "400")
	p.requireOutcome(1, "NO_ERROR")
}

func TestBackendGoAwayIsLogged(t *testing.T) {
	t.Parallel()
	backend := startFrameBackend(t, nil, func() frameHandler {
		return func(framer *http2.Framer, frame http2.Frame) {
			if _, ok := frame.(*http2.HeadersFrame); ok {
				_ = framer.WriteGoAway(0, http2.ErrCodeEnhanceYourCalm, []byte("too much overhead"))
			}
		}
	})
	var log testutil.LogRecorder
	newHTTPClient(t, protocolH2C, startGatewayForH2C(t, backend, gateway.Config{Logger: log.NewLogger()}).addr).fetch("POST", "/", "")
	log.WaitForText(t, `code=ENHANCE_YOUR_CALM text="too much overhead"`)
}

// dubboSettings are those of Java Dubbo 3.3's Triple server.
var dubboSettings = []http2.Setting{
	{ID: http2.SettingHeaderTableSize, Val: 4096},
	{ID: http2.SettingMaxConcurrentStreams, Val: 1<<31 - 1},
	{ID: http2.SettingInitialWindowSize, Val: 8 << 20},
	{ID: http2.SettingMaxFrameSize, Val: 8 << 20},
	{ID: http2.SettingMaxHeaderListSize, Val: 32 << 10},
}

// TestStreamsOutliveEveryTimeout verifies that a default grpc-go server receives no such pings.
func TestDubboBackendIsPingedDuringIdleCall(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	backend := startFrameBackend(t, dubboSettings, func() frameHandler {
		var streamID uint32
		return func(framer *http2.Framer, frame http2.Frame) {
			switch f := frame.(type) {
			case *http2.HeadersFrame:
				streamID = f.StreamID
			case *http2.PingFrame:
				_ = framer.WritePing(true, f.Data)
				if streamID != 0 {
					writeResponseHeaders(framer, streamID)
					streamID = 0
				}
			}
		}
	})
	p := dialFrames(t, startGatewayForH2C(t, backend, gateway.Config{Limits: gateway.Limits{SilenceTimeout: time.Second}}).addr)
	_ = p.conn.SetDeadline(time.Now().Add(30 * time.Second))
	p.requireOutcome(p.sendGET("/"), "200")
}

func TestResetsStayUnderNettysLimit(t *testing.T) {
	t.Parallel()
	const nettyLimit, cancelCount = 200, 500
	var requestCount, exceededCount atomic.Int32
	backend := startFrameBackend(t, dubboSettings, func() frameHandler {
		resetCount := 0
		return func(framer *http2.Framer, frame http2.Frame) {
			switch f := frame.(type) {
			case *http2.HeadersFrame:
				requestCount.Add(1)
				writeResponseHeaders(framer, f.StreamID)
			case *http2.RSTStreamFrame:
				resetCount++
				if resetCount > nettyLimit {
					exceededCount.Add(1)
				}
			}
		}
	})
	fixture := startGatewayForH2C(t, backend, gateway.Config{})
	p := dialFrames(t, fixture.addr)
	p.requireOutcome(p.sendGET("/neighbour"), "200")
	for _, batchSize := range []int{cancelCount, 1} {
		for range cancelCount / batchSize {
			var streamIDs []uint32
			for range batchSize {
				streamIDs = append(streamIDs, p.sendGET("/"))
			}
			p.requireOutcome(streamIDs[batchSize-1], "200")
			for _, id := range streamIDs {
				_ = p.WriteRSTStream(id, http2.ErrCodeCancel)
			}
		}
	}
	p.requireOutcome(p.sendGET("/"), "200")
	_ = p.conn.Close()
	if exceededCount.Load() > 0 || requestCount.Load() != 2*cancelCount+2 {
		t.Errorf("%d resets exceeded the limit, and the backend got %d requests", exceededCount.Load(), requestCount.Load())
	}
}

func TestHandshakeErrorNamesTheProtocol(t *testing.T) {
	t.Parallel()
	plain := httptest.NewServer(nil)
	t.Cleanup(plain.Close)
	secure := httptest.NewUnstartedServer(nil)
	secure.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	secure.TLS = &tls.Config{NextProtos: []string{"spdy/3"}}
	secure.StartTLS()
	t.Cleanup(secure.Close)
	for name, service := range map[string]gateway.Service{
		"plain": {Backends: []string{plain.Listener.Addr().String()}},
		"TLS":   {Backends: []string{secure.Listener.Addr().String()}, TLS: &gateway.BackendTLS{}},
	} {
		t.Run(name, func(t *testing.T) {
			var log testutil.LogRecorder
			fixture := startGateway(t, gateway.Config{
				Logger: log.NewLogger(), Routes: []gateway.Route{{Service: "web"}}, Services: map[string]gateway.Service{"web": service},
			})
			assertPrefix(t, newHTTPClient(t, protocolHTTP11, fixture.addr).fetch("GET", "/", ""), "503")
			testutil.WaitUntil(t, "the log names the protocol", func() bool {
				return strings.Contains(log.String(), "protocol: http") || strings.Contains(log.String(), "FRAME_SIZE_ERROR")
			})
			if strings.Contains(log.String(), "FRAME_SIZE_ERROR") {
				t.Error("the log has FRAME_SIZE_ERROR")
			}
		})
	}
}

// curl ends its upload before content-length bytes as soon as it receives an error status.
func TestErrorResponseCompletesAfterTruncatedUpload(t *testing.T) {
	t.Parallel()
	truncated := make(chan struct{})
	fixture := startGatewayForH2C(t, startH2CBackend(t, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusRequestEntityTooLarge)
		flushText(w, "")
		<-truncated
		flushText(w, "too large")
	}), gateway.Config{})
	p := dialFrames(t, fixture.addr)
	block := encodeGETHeaders("/", hpack.HeaderField{Name: "content-length", Value: "100"})
	_ = p.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block, EndHeaders: true})
	p.requireOutcome(1, "413")
	_ = p.WriteData(1, true, nil)
	_ = p.WritePing(false, [8]byte{})
	var body string
	for ended := false; !ended; {
		switch f := testutil.Must(p.ReadFrame()).(type) {
		case *http2.PingFrame:
			close(truncated)
		case *http2.RSTStreamFrame:
			close(truncated)
			t.Fatalf("the stream was reset with %v", f.ErrCode)
		case *http2.DataFrame:
			body, ended = body+string(f.Data()), f.StreamEnded()
		}
	}
	assertText(t, body, "too large")
	testutil.WaitUntil(t, "no request is in flight", func() bool { return fixture.gw.Stats().InFlight == 0 })
}
