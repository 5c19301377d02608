package gateway_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
)

func TestLocalReplyHasARequestIDAndNoCause(t *testing.T) {
	t.Parallel()
	var log, accessLog jsonLogRecorder
	fixture, listener := startGateway(t, gateway.Config{Logger: log.newLogger(), AccessLog: &accessLog}), listenLoopback(t)
	address := listener.Addr().String()
	_ = listener.Close()
	fixture.registerHTTPBackend(protocolHTTP11, address)
	client := newHTTPClient(t, protocolHTTP11, fixture.addr)

	for _, tc := range []struct{ target, expected string }{
		{"/", "503 usher: service unavailable"},
		{"/a/../b", `400 usher: the path has a "." or ".." segment`},
	} {
		response := client.openResponse(client.newRequest("GET", tc.target, nil))
		id := response.Header.Get("X-Request-Id")
		if id == "" {
			t.Fatalf("%s: no request id in %q", tc.target, summarizeResponse(&response, nil))
		}
		assertText(t, summarizeResponse(&response, nil), tc.expected+" (request id "+id+")\n")
		accessLog.waitForLine(t, id)
	}
	accessLog.waitForLine(t, address)
	if line := log.waitForLine(t, "could not serve a request"); !strings.Contains(line, address) {
		t.Errorf("the warning %s lacks the address %s", line, address)
	}

	request := client.newRequest("POST", "/", nil)
	request.Header.Set("Content-Type", "application/grpc")
	request.Header.Set("X-Request-Id", "chosen")
	assertText(t, client.openResponse(request).Header.Get("Grpc-Message"), "usher: service unavailable (request id chosen)")
}

func TestUpstreamFailuresHaveDistinctCauses(t *testing.T) {
	t.Parallel()
	const ok = "HTTP/1.1 200 OK\r\n"
	cases := map[string]struct{ response, expectedCause string }{
		"/eof":       {"", "closed the connection"},
		"/reset":     {"", "reset the connection"},
		"/illegal":   {ok + "Bad Name: 1\r\n\r\n", "header line is malformed"},
		"/oversized": {ok + "X: " + strings.Repeat("x", 100<<10) + "\r\n\r\n", "too large"},
		"/lengths":   {ok + "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", "Content-Length"},
	}
	var log, accessLog jsonLogRecorder
	fixture := startGateway(t, gateway.Config{Logger: log.newLogger(), AccessLog: &accessLog})
	fixture.addRawHTTPBackend(func(c rawConn, headers string) bool {
		path := strings.Fields(headers)[1]
		if path == "/reset" {
			_ = c.SetLinger(0)
		}
		c.send(cases[path].response)
		return false
	})
	client := newHTTPClient(t, protocolHTTP11, fixture.addr)
	const repeatCount = 5
	for path, tc := range cases {
		for range repeatCount {
			assertPrefix(t, client.fetch("POST", path, ""), "502 ")
		}
		var record struct{ Error string }
		testutil.RequireNoError(t, json.Unmarshal([]byte(accessLog.waitForLine(t, path)), &record))
		if !strings.Contains(record.Error, tc.expectedCause) {
			t.Fatalf("%s: the access log has error %q, expected %q", path, record.Error, tc.expectedCause)
		}
		log.waitForLine(t, tc.expectedCause)
	}
	if lines := log.findLines("an upstream request failed"); len(lines) >= repeatCount*len(cases) {
		t.Errorf("got %d warnings, expected a rate limit", len(lines))
	}
}

func TestRouteLimitsRetriesOfPossiblyProcessedRequests(t *testing.T) {
	t.Parallel()
	for expectedRuns, retries := range map[int64]*int{1: new(0), 2: nil, 8: new(7)} {
		fixture := startGateway(t, gateway.Config{Routes: []gateway.Route{{Service: "web", Retries: retries}}})
		var runs atomic.Int64
		for range 5 {
			fixture.addRawHTTPBackend(func(rawConn, string) bool {
				runs.Add(1)
				return false
			})
		}
		assertPrefix(t, newHTTPClient(t, protocolHTTP11, fixture.addr).fetch("DELETE", "/", ""), "502 ")
		if runs.Load() != expectedRuns {
			t.Errorf("the request ran %d times, expected %d", runs.Load(), expectedRuns)
		}
	}
}

func TestBackendFailureInsideAGRPCMessageIsUnavailable(t *testing.T) {
	t.Parallel()
	const emptyMessage, megabytePrefix = "\x00\x00\x00\x00\x00", "\x00\x00\x10\x00\x00"
	for name, body := range map[string]string{
		"prefix":         megabytePrefix[:2],
		"first message":  megabytePrefix + strings.Repeat("x", 600<<10),
		"second message": emptyMessage + megabytePrefix + "x",
	} {
		fixture := startGateway(t, gateway.Config{})
		var runs atomic.Int64
		fixture.addRawHTTPBackend(func(c rawConn, _ string) bool {
			runs.Add(1)
			c.readHeaders() // the chunked request
			c.send("HTTP/1.1 200 OK\r\nContent-Type: application/grpc\r\nTransfer-Encoding: chunked\r\n\r\n")
			c.send(fmt.Sprintf("%x\r\n%s\r\n", len(body), body))
			return false
		})
		stream := testutil.Must(fixture.newGRPCClient().StreamingOutputCall(newContext(t), &testpb.StreamingOutputCallRequest{}))
		messageCount := 0
		_, err := stream.Recv()
		for ; err == nil; _, err = stream.Recv() {
			messageCount++
		}
		assertGRPCStatus(t, err, codes.Unavailable, "usher: ")
		if runs.Load() != 1 || (messageCount == 1) != strings.HasPrefix(body, emptyMessage) {
			t.Errorf("%s: the call ran %d times and delivered %d messages", name, runs.Load(), messageCount)
		}
	}
}

func TestGRPCTimeoutIsReducedByEarlierAttempts(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	const delay = 300 * time.Millisecond
	fixture := startGateway(t, gateway.Config{})
	var runs atomic.Int64
	fixture.addHTTPBackend(protocolH2C, func(w http.ResponseWriter, r *http.Request) {
		run := runs.Add(1)
		if run%2 == 1 {
			time.Sleep(delay)
			panic(http.ErrAbortHandler)
		}
		_, _ = io.WriteString(w, r.Header.Get("Grpc-Timeout"))
	})
	client := newHTTPClient(t, protocolH2C, fixture.addr)
	call := func(timeout string) http.Response {
		request := client.newRequest("PUT", "/", nil) // idempotent, so that it is retried
		request.Header.Set("Content-Type", "application/grpc")
		request.Header.Set("Grpc-Timeout", timeout)
		return client.openResponse(request)
	}
	response := call("1M")
	reduced := string(testutil.Must(io.ReadAll(response.Body)))
	if timeout, err := time.ParseDuration(reduced + "s"); err != nil || timeout > time.Minute-delay {
		t.Errorf("the second attempt has grpc-timeout %q, expected at most %v", reduced, time.Minute-delay)
	}
	assertText(t, call("100m").Header.Get("Grpc-Status"), "4")
}

func TestWaitingRequestsAreChargedToTheBudget(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	const budgetBytes, cookieBytes, requestCount = 2 << 20, 60 << 10, 100
	fixture := startGateway(t, gateway.Config{Limits: gateway.Limits{BufferBytes: budgetBytes, ConnectTimeout: testutil.Timeout}})
	// This listener never completes the HTTP/2 handshake, so requests wait.
	fixture.register(registry.Instance{Service: "web", Address: listenLoopback(t).Addr().String(), Protocol: protocolH2C, Routes: []string{"/"}})
	client := newHTTPClient(t, protocolH2C, fixture.addr)
	ctx, cancel := context.WithCancel(newContext(t))
	defer cancel()
	var refusedCount atomic.Int64
	for sentCount := 1; sentCount <= requestCount; sentCount++ {
		request := client.newRequest("GET", "/", nil).WithContext(ctx)
		request.Header.Set("Cookie", strings.Repeat("c", cookieBytes))
		go func() {
			if summary := summarizeResponse(client.RoundTrip(request)); strings.HasPrefix(summary, "503 ") {
				refusedCount.Add(1)
			}
		}()
		testutil.WaitUntil(t, "the request waits or is refused", func() bool { return fixture.gw.Stats().InFlight+int(refusedCount.Load()) >= sentCount })
	}
	stats := fixture.gw.Stats()
	if heldBytes := stats.InFlight * cookieBytes; heldBytes > budgetBytes || int(stats.BufferedBytes) < heldBytes-cookieBytes {
		t.Errorf("%d requests wait with %d bytes charged, of a budget of %d", stats.InFlight, stats.BufferedBytes, budgetBytes)
	}
}
