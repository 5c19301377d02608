package gateway_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
)

func TestOnlyIdempotentRequestsAreRetried(t *testing.T) {
	forEachProtocolPair(t, func(p protocolPair) {
		var runs, failures atomic.Int64
		c := p.startProxy(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			run := runs.Add(1)
			if run <= failures.Load() {
				panic(http.ErrAbortHandler)
			}
			_, _ = w.Write(body)
		})
		maxRetryBody := strings.Repeat("x", 64<<10)
		for _, tc := range []struct {
			method, body, expected string
			failures, runs         int64
		}{
			{"POST", "a", "502 ", 1, 1},
			{"POST", "", "502 ", 1, 1},
			{"GET", "", "200 ", 1, 2},
			{"PATCH", "a", "502 ", 1, 1},
			{"PUT", maxRetryBody, "200 " + maxRetryBody, 1, 2},
			{"PUT", maxRetryBody + "x", "502 ", 1, 1},
			{"DELETE", "", "502 ", 100, 2},
		} {
			runs.Store(0)
			failures.Store(tc.failures)
			if actual := c.fetch(tc.method, "/", tc.body); !strings.HasPrefix(actual, tc.expected) || runs.Load() != tc.runs {
				p.Errorf("%s of %d bytes ran %d times, expected %d, and got %.80q", tc.method, len(tc.body), runs.Load(), tc.runs, actual)
			}
		}
	})
}

func TestPOSTIsRetriedAfterRefusedConnection(t *testing.T) {
	t.Parallel()
	fixture, lis := startGateway(t, gateway.Config{}), listenLoopback(t)
	var reached atomic.Bool
	stoppedServer := &http.Server{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached.Store(true) })}
	stoppedServer.SetKeepAlivesEnabled(false)
	go func() { _ = stoppedServer.Serve(lis) }()
	fixture.registerHTTPBackend(protocolHTTP11, lis.Addr().String())
	c := newHTTPClient(t, protocolHTTP11, fixture.addr)
	fixture.addHTTPBackend(protocolHTTP11, echoBody)
	testutil.WaitUntil(t, "the first instance is in use", func() bool { return c.fetch("GET", "/", "") == "200 " && reached.Load() })
	_ = stoppedServer.Close()
	body := string(newPayload(200 << 10).Body) // larger than the retry buffer, but none of it is sent before the dial succeeds
	testutil.WaitUntil(t, "a request is retried", func() bool {
		assertText(t, c.fetch("POST", "/", body), "200 "+body)
		return fixture.getServiceStats("web").Retries > 0
	})
}

func TestHTTPBackendThatRecyclesConnectionsLosesNoRequest(t *testing.T) {
	forEachProtocolPair(t, func(p protocolPair) {
		const callers, callsPerCaller = 6, 50
		var runs [callers * callsPerCaller]atomic.Int32
		c := p.startProxy(func(w http.ResponseWriter, r *http.Request) {
			var id int
			_, _ = fmt.Sscan(r.URL.RawQuery, &id)
			runs[id].Add(1)
			if id%25 == 0 {
				w.Header().Set("Connection", "close") // In HTTP/2, net/http sends GOAWAY for it.
			}
			echoBody(w, r)
		})
		var calls sync.WaitGroup
		for caller := range callers {
			calls.Go(func() {
				for id := caller * callsPerCaller; id < (caller+1)*callsPerCaller; id++ {
					body := strings.Repeat(fmt.Sprint(id), id*10)
					assertText(p, c.fetch("POST", fmt.Sprint("/?", id), body), "200 "+body)
					if n := runs[id].Load(); n != 1 {
						p.Errorf("request %d ran %d times", id, n)
					}
				}
			})
		}
		calls.Wait()
	})
}
