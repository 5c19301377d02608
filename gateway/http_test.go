package gateway_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
)

func TestHTTPLargeBodiesAndHeaders(t *testing.T) {
	body, value := string(newPayload(8<<20).Body), strings.Repeat("v", 1<<10-len("X-00"))
	forEachProtocolPair(t, func(p protocolPair) {
		c := p.startProxy(func(w http.ResponseWriter, r *http.Request) {
			for name, values := range r.Header {
				if len(name) == len("X-00") {
					w.Header()[name] = values
				}
			}
			echoBody(w, r)
		})
		req := c.newRequest("POST", "/", strings.NewReader(body))
		for i := range 64 {
			req.Header.Set(fmt.Sprintf("X-%02d", i), value)
		}
		resp := c.openResponse(req)
		for name := range req.Header {
			assertText(p, resp.Header.Get(name), value)
		}
		assertText(p, summarizeResponse(&resp, nil), "200 "+body)
	})
}

// Each side waits for the other's previous chunk, so any buffering would deadlock the test.
// The exchange lasts longer than every timeout. The timeouts are scaled down from the defaults.
func TestHTTPStreamsBothWaysPastEveryTimeout(t *testing.T) {
	testutil.SkipIfShort(t)
	const timeout, chunkCount = 400 * time.Millisecond, 5
	forEachProtocolPair(t, func(p protocolPair) {
		fixture := startGateway(p.T, gateway.Config{Limits: gateway.Limits{HeadTimeout: timeout, IdleTimeout: timeout / 4}})
		fixture.addHTTPBackend(p.upstream, func(w http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(w).EnableFullDuplex()
			for chunk := readText(r.Body, 4); chunk != ""; chunk = readText(r.Body, 4) {
				flushText(w, chunk)
			}
		})
		c := newHTTPClient(p.T, p.downstream, fixture.addr)
		body, upload := io.Pipe()
		defer upload.Close()
		req := c.newRequest("POST", "/", io.MultiReader(strings.NewReader("open"), body))
		if p.downstream == protocolHTTP10 {
			req.ContentLength = 4 * (1 + chunkCount)
		}
		resp := c.openResponse(req)
		assertText(p, readText(resp.Body, 4), "open")
		for i := range chunkCount {
			time.Sleep(timeout / 3)
			chunk := fmt.Sprintf("%04d", i)
			_, _ = io.WriteString(upload, chunk)
			assertText(p, readText(resp.Body, 4), chunk)
		}
		_ = upload.Close()
		assertText(p, summarizeResponse(&resp, nil), "200 ")
	})
}

func TestHTTPEventsAreUnbufferedAndDisconnectCancels(t *testing.T) {
	forEachProtocolPair(t, func(p protocolPair) {
		events, cancelled := make(chan string), make(chan struct{})
		c := p.startProxy(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			for event := ""; ; {
				flushText(w, event)
				select {
				case event = <-events:
				case <-r.Context().Done():
					close(cancelled)
					return
				}
			}
		})
		resp := c.openResponse(c.newRequest("GET", "/", nil))
		for _, event := range []string{"data: 1\n\n", "data: 2\n\n"} {
			events <- event
			assertText(p, readText(resp.Body, len(event)), event)
		}
		_ = resp.Body.Close()
		waitForValue(p.T, "the backend is cancelled", cancelled)
	})
}

func TestHTTPDisconnectBeforeTheResponseCancels(t *testing.T) {
	forEachProtocolPair(t, func(p protocolPair) {
		ctx, cancel := context.WithCancel(newContext(p.T))
		defer cancel()
		cancelled := make(chan struct{})
		c := p.startProxy(func(_ http.ResponseWriter, r *http.Request) {
			cancel()
			<-r.Context().Done()
			close(cancelled)
		})
		assertPrefix(p, summarizeResponse(c.RoundTrip(c.newRequest("GET", "/", nil).WithContext(ctx))), "error")
		waitForValue(p.T, "the backend is cancelled", cancelled)
	})
}

func TestHTTPInformationalResponses(t *testing.T) {
	forEachProtocolPair(t, func(p protocolPair) {
		c := p.startProxy(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			w.Header().Set("Link", "</a.css>")
			w.WriteHeader(http.StatusEarlyHints)
			_, _ = w.Write(body)
		})
		req, interim := c.newRequest("POST", "/", strings.NewReader("body")), ""
		req.Header.Set("Expect", "100-continue")
		req = req.WithContext(httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{
			Got1xxResponse: func(code int, h textproto.MIMEHeader) error {
				interim += fmt.Sprint(code, h["Link"])
				return nil
			},
		}))
		assertText(p, summarizeResponse(c.RoundTrip(req)), "200 body")
		if p.downstream != protocolHTTP10 {
			assertText(p, interim, "100 []103 [</a.css>]")
		}
	})
}

func TestHTTPResponsesWithoutABody(t *testing.T) {
	forEachProtocolPair(t, func(p protocolPair) {
		c := p.startProxy(func(w http.ResponseWriter, r *http.Request) {
			status := testutil.Must(strconv.Atoi(r.URL.RawQuery))
			// net/http's HTTP/2 client fails on a 204 or 304 with a length, even without a gateway.
			if r.URL.Path == "/sized" && status != 204 && status != 304 {
				w.Header().Set("Content-Length", "4")
			}
			w.WriteHeader(status)
			flushText(w, "body")
		})
		for _, path := range []string{"/sized", "/unsized"} {
			assertText(p, c.fetch("HEAD", path+"?200", ""), "200 ")
			assertText(p, c.fetch("GET", path+"?204", ""), "204 ")
			assertText(p, c.fetch("GET", path+"?304", ""), "304 ")
			assertText(p, c.fetch("GET", path+"?999", ""), "999 body")
		}
		assertText(p, c.openResponse(c.newRequest("HEAD", "/sized?200", nil)).Header.Get("Content-Length"), "4")
		assertText(p, c.fetch("HEAD", "/a/../b", ""), "400 ")
	})
}

func TestHTTPEarlyResponseReachesClientThatIsStillSending(t *testing.T) {
	forEachProtocolPair(t, func(p protocolPair) {
		c := p.startProxy(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "no", http.StatusRequestEntityTooLarge) })
		body, upload := io.Pipe()
		defer upload.Close()
		req := c.newRequest("POST", "/", struct {
			io.Reader
			io.Closer
		}{io.MultiReader(strings.NewReader(strings.Repeat("x", 1<<20)), body), body})
		req.ContentLength = 1 << 30
		assertText(p, summarizeResponse(c.RoundTrip(req)), "413 no\n")
		assertText(p, c.fetch("GET", "/", ""), "413 no\n")
	})
}

func TestHTTPTruncatedResponseIsAnError(t *testing.T) {
	forEachProtocolPair(t, func(p protocolPair) {
		fail := make(chan struct{})
		c := p.startProxy(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/sized" {
				w.Header().Set("Content-Length", "100")
			}
			flushText(w, "part")
			<-fail
			panic(http.ErrAbortHandler)
		})
		for _, tc := range [][2]string{{"/sized", "text/plain"}, {"/unsized", "text/plain"}, {"/sized", "application/grpc"}} {
			req := c.newRequest("GET", tc[0], nil)
			req.Header.Set("Content-Type", tc[1])
			resp := c.openResponse(req)
			assertText(p, readText(resp.Body, 4), "part")
			fail <- struct{}{}
			if _, err := io.ReadAll(resp.Body); err == nil || req.Context().Err() != nil {
				p.Errorf("%s: the body ended with %v", tc, err)
			}
		}
	})
}

func TestHTTPTruncatedRequestIsAnError(t *testing.T) {
	forEachProtocolPair(t, func(p protocolPair) {
		ctx, cancel := context.WithCancel(newContext(p.T))
		defer cancel()
		ended := make(chan error, 1)
		c := p.startProxy(func(_ http.ResponseWriter, r *http.Request) {
			readText(r.Body, 4)
			cancel()
			_, err := io.ReadAll(r.Body)
			ended <- err
		})
		body, upload := io.Pipe()
		context.AfterFunc(ctx, func() { upload.CloseWithError(ctx.Err()) })
		req := c.newRequest("POST", "/", io.MultiReader(strings.NewReader("part"), body)).WithContext(ctx)
		if p.downstream == protocolHTTP10 {
			req.ContentLength = 100
		}
		assertPrefix(p, summarizeResponse(c.RoundTrip(req)), "error")
		if err := waitForValue(p.T, "the body ends", ended); err == nil {
			p.Error("the backend read the truncated body without an error")
		}
	})
}

func TestHTTPDotSegmentsAreRefused(t *testing.T) {
	forEachProtocolPair(t, func(p protocolPair) {
		c := p.startProxy(func(w http.ResponseWriter, r *http.Request) { flushText(w, r.RequestURI) })
		for _, target := range []string{"/a/../b", "/a/%2e%2E/b", "/a/..%2fb", "/a/..;/b", "/a/."} {
			assertPrefix(p, c.fetch("GET", target, ""), "400 usher: ")
		}
		for _, target := range []string{"/.well-known/a%2Fb", "//a//b?c=/../", "/%41?"} {
			assertText(p, c.fetch("GET", target, ""), "200 "+target)
		}
	})
}

func TestHTTPServiceWithoutInstancesIsUnavailable(t *testing.T) {
	t.Parallel()
	fixture := startGateway(t, gateway.Config{})
	addr := startHTTPBackend(t, nil, echoBody)
	fixture.deregister(fixture.register(registry.Instance{Service: "web", Address: addr, Protocol: protocolHTTP11, Routes: []string{"/app"}}), "web", addr)
	for _, downstream := range []string{protocolHTTP10, protocolHTTP11, protocolH2C} {
		c := newHTTPClient(t, downstream, fixture.addr)
		assertPrefix(t, c.fetch("GET", "/other", ""), "404 usher: no route")
		if actual := c.fetch("POST", "/app", "body"); !strings.HasPrefix(actual, "503 usher: service unavailable") {
			t.Errorf("%s: %q", downstream, actual)
		}
	}
}

func TestHTTPWithCurl(t *testing.T) {
	testutil.SkipIfShort(t)
	if _, err := exec.LookPath("curl"); err != nil && os.Getenv("CI") != "true" {
		t.Skip("curl is not installed")
	}
	body := string(newPayload(2 << 20).Body) // large enough for curl to send Expect: 100-continue
	forEachProtocolPair(t, func(p protocolPair) {
		c := p.startProxy(echoBody)
		for _, version := range map[string][]string{
			protocolHTTP10: {"--http1.0"}, protocolHTTP11: {"--http1.1", "--http2"}, protocolH2C: {"--http2-prior-knowledge"},
		}[p.downstream] {
			curl := exec.CommandContext(newContext(p.T), "curl", "-qsS", "--noproxy", "*", version, "--data-binary", "@-", "http://"+c.addr)
			curl.Stdin = strings.NewReader(body)
			out, _ := curl.CombinedOutput()
			assertText(p, string(out), body)
		}
	})
}
