package gateway_test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
)

func startShopGateway(t *testing.T, accessLog io.Writer, handler http.HandlerFunc) (*gatewayFixture, string) {
	backend := httptest.NewServer(handler)
	t.Cleanup(backend.Close)
	address := backend.Listener.Addr().String()
	return startGateway(t, gateway.Config{
		AccessLog: accessLog,
		Routes:    []gateway.Route{{Prefix: "/shop", Service: "shop", StripPrefix: true}},
		Services:  map[string]gateway.Service{"shop": {Backends: []string{address}, Protocol: "http"}},
	}), address
}

func TestAccessLogCarriesTheTraceContext(t *testing.T) {
	t.Parallel()
	const trace, span = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
	var log jsonLogRecorder
	fixture, backend := startShopGateway(t, &log, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.Header.Get("Traceparent"))
	})
	parent := "00-" + trace + "-" + span + "-01"
	for index, path := range []string{"/shop/a;jsessionid=secret?token=secret", `/else"where`} {
		req := testutil.Must(http.NewRequest("POST", "http://"+fixture.addr+path, strings.NewReader("hello")))
		req.Header.Set("Traceparent", parent)
		req.Close = true
		resp := testutil.Must(http.DefaultClient.Do(req))
		if body := string(testutil.Must(io.ReadAll(resp.Body))); resp.StatusCode == 200 && body != parent {
			t.Errorf("the backend saw %q", body)
		}
		_ = resp.Body.Close()
		// An entry is written after its response, so the next request's entry could precede it.
		testutil.WaitUntil(t, "the request is logged", func() bool { return len(log.findLines(trace)) > index })
	}
	_ = fixture.stop()

	lines := json.NewDecoder(strings.NewReader(log.String()))
	for _, expected := range []map[string]any{
		{"path": "/shop/a", "status": 200.0, "service": "shop", "instance": backend, "bytes_in": 5.0, "bytes_out": 55.0, "span_id": span},
		{"status": 404.0, "error": "no route matches the request", "trace_id": trace, "client": "127.0.0.1"},
	} {
		var actual map[string]any
		testutil.RequireNoError(t, lines.Decode(&actual))
		for name := range expected {
			if actual[name] != expected[name] {
				t.Errorf("%s is %v, expected %v, in %v", name, actual[name], expected[name], actual)
			}
		}
	}
}

func TestShutdownWithStalledAccessLog(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	reader, writer := io.Pipe()
	defer reader.Close()
	fixture, _ := startShopGateway(t, writer, http.NotFound)
	for range 3 {
		request := testutil.Must(http.NewRequest(http.MethodGet, "http://"+fixture.addr+"/shop", nil))
		request.Close = true
		_ = testutil.Must(http.DefaultClient.Do(request)).Body.Close()
	}
	stopped := make(chan error, 1)
	go func() { stopped <- fixture.stop() }()
	select {
	case err := <-stopped:
		testutil.RequireNoError(t, err)
	case <-time.After(20 * time.Second):
		t.Fatal("Serve did not return while the access log's writer was blocked")
	}
	if dropped := fixture.gw.Stats().AccessLogDropped; dropped != 3 {
		t.Errorf("AccessLogDropped = %d, expected 3", dropped)
	}
}
