package gateway_test

import (
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
)

// gatedBackend answers a request with its name when it receives from release, or when that is closed.
type gatedBackend struct {
	address string
	paths   chan string
	release chan struct{}
}

func startGatedBackend(t *testing.T, protocol, name string) *gatedBackend {
	b := &gatedBackend{paths: make(chan string, 4096), release: make(chan struct{})}
	b.address = startHTTPBackend(t, newProtocols(protocol), func(w http.ResponseWriter, r *http.Request) {
		b.paths <- r.URL.Path
		select {
		case <-b.release:
			_, _ = io.WriteString(w, name)
		case <-r.Context().Done():
		}
	})
	return b
}

// newWebConfig routes "/" to the service "web", and "/other" to a healthy service.
func newWebConfig(t *testing.T, web gateway.Service) gateway.Config {
	other := startHTTPBackend(t, newProtocols(protocolHTTP11), func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "other") })
	return gateway.Config{
		Routes:   []gateway.Route{{Service: "web"}, {Prefix: "/other", Service: "other"}},
		Services: map[string]gateway.Service{"web": web, "other": {Protocol: protocolHTTP11, Backends: []string{other}}},
	}
}

// startRequests sends count concurrent requests. The channel receives the summary of each response.
func (c httpClient) startRequests(count int, method, target, body string) <-chan string {
	results := make(chan string, count)
	var requests sync.WaitGroup
	for range count {
		req := c.newRequest(method, target, strings.NewReader(body))
		requests.Go(func() { results <- summarizeResponse(c.RoundTrip(req)) })
	}
	c.t.Cleanup(requests.Wait)
	return results
}

func (f *gatewayFixture) waitForQueueLength(length int) {
	f.t.Helper()
	testutil.WaitUntil(f.t, strconv.Itoa(length)+" requests are queued", func() bool { return f.getServiceStats("web").Queued == length })
}

func TestQueueBindsLateInOrderAndIsBounded(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{protocolHTTP11, protocolH2C} {
		t.Run(protocol, func(t *testing.T) {
			hung, working := startGatedBackend(t, protocol, "hung"), startGatedBackend(t, protocol, "working")
			fixture := startGateway(t, newWebConfig(t, gateway.Service{
				Protocol: protocol, Backends: []string{hung.address, working.address}, MaxRequests: 1, MaxPending: new(3),
			}))
			client := newHTTPClient(t, protocolH2C, fixture.addr)
			running := client.startRequests(2, "POST", "/running", "")
			waitForValue(t, "a request on the hung instance", hung.paths)
			waitForValue(t, "a request on the working instance", working.paths)
			for i := range 3 {
				client.startRequests(1, "POST", "/"+strconv.Itoa(i), "body")
				fixture.waitForQueueLength(i + 1)
			}
			assertPrefix(t, client.fetch("GET", "/refused", ""), "503 ")
			assertText(t, client.fetch("GET", "/other", ""), "200 other")

			for i := range 3 {
				working.release <- struct{}{}
				assertText(t, waitForValue(t, "a queued request", working.paths), "/"+strconv.Itoa(i))
			}
			close(working.release)
			assertText(t, waitForValue(t, "a response", running), "200 working")
			testutil.WaitUntil(t, "the queue times are counted", func() bool {
				var count uint64
				for _, bucketCount := range fixture.getServiceStats("web").QueueTime.Counts {
					count += bucketCount
				}
				return count == 3
			})
			testutil.AssertEqual(t, "further requests on the hung instance", len(hung.paths), 0)
			testutil.AssertEqual(t, "rejections", fixture.getServiceStats("web").Rejections, 1)
		})
	}
}

func TestQueuedRequestEndsWithItsTimeoutOrItsClient(t *testing.T) {
	t.Parallel()
	backend := startGatedBackend(t, protocolHTTP11, "web")
	config := newWebConfig(t, gateway.Service{Protocol: protocolHTTP11, Backends: []string{backend.address}, MaxRequests: 1})
	config.Routes = append(config.Routes, gateway.Route{Prefix: "/short", Timeout: 20 * time.Millisecond})
	fixture := startGateway(t, config)
	client := newHTTPClient(t, protocolH2C, fixture.addr)
	client.startRequests(1, "GET", "/running", "")
	waitForValue(t, "the running request", backend.paths)

	assertPrefix(t, client.fetch("GET", "/short", ""), "504 ")
	conn := dialRawHTTP(t, fixture.addr)
	conn.send("GET /cancelled HTTP/1.1\r\nHost: web\r\n\r\n")
	fixture.waitForQueueLength(1)
	_ = conn.Close()
	fixture.waitForQueueLength(0)

	close(backend.release)
	assertText(t, client.fetch("GET", "/next", ""), "200 web")
	assertText(t, waitForValue(t, "the next request", backend.paths), "/next")
}

func TestQueuedRequestsUseAHigherLimitAndANewInstance(t *testing.T) {
	t.Parallel()
	first, second := startGatedBackend(t, protocolHTTP11, "first"), startGatedBackend(t, protocolHTTP11, "second")
	config := newWebConfig(t, gateway.Service{MaxRequests: 1})
	fixture := startGateway(t, config)
	fixture.register(registry.Instance{Service: "web", Address: first.address, Protocol: protocolHTTP11})
	newHTTPClient(t, protocolH2C, fixture.addr).startRequests(5, "GET", "/", "")
	fixture.waitForQueueLength(4)

	config.Services["web"] = gateway.Service{MaxRequests: 2}
	testutil.RequireNoError(t, fixture.gw.Reload(config))
	fixture.waitForQueueLength(3)
	fixture.register(registry.Instance{Service: "web", Address: second.address, Protocol: protocolHTTP11})
	testutil.WaitUntil(t, "each instance has 2 requests", func() bool { return len(first.paths) == 2 && len(second.paths) == 2 })
	fixture.waitForQueueLength(1)
}

func TestQueuedHashKeyWaitsForItsOwnInstance(t *testing.T) {
	t.Parallel()
	fixture := startGateway(t, newWebConfig(t, gateway.Service{MaxRequests: 1}))
	backends := []*gatedBackend{startGatedBackend(t, protocolHTTP11, "a"), startGatedBackend(t, protocolHTTP11, "b")}
	testutil.Must(fixture.reg.UpdateSettings(newContext(t), "web", func(s *registry.Settings) error {
		s.Policy, s.HashHeader = registry.PolicyHash, "user-agent"
		return nil
	}))
	for _, backend := range backends {
		fixture.register(registry.Instance{Service: "web", Address: backend.address, Protocol: protocolHTTP11})
	}
	testutil.WaitUntil(t, "the policy is hash", func() bool {
		view, _ := fixture.gw.EndpointStatuses("web")
		return view.Settings.Policy == registry.PolicyHash
	})
	newHTTPClient(t, protocolH2C, fixture.addr).startRequests(3, "GET", "/", "")
	fixture.waitForQueueLength(2)
}

func TestBurstToOneWorkerIsBoundedAndSparesOtherServices(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	const requestCount = 2000
	var connectionCount atomic.Int32
	worker := make(chan struct{}, 1)
	listener := listenLoopback(t)
	server := &http.Server{
		Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			worker <- struct{}{}
			time.Sleep(4 * time.Millisecond)
			<-worker
		}),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateNew {
				connectionCount.Add(1)
			}
		},
	}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	fixture := startGateway(t, newWebConfig(t, gateway.Service{Protocol: protocolHTTP11, Backends: []string{listener.Addr().String()}}))
	client := newHTTPClient(t, protocolH2C, fixture.addr)
	assertText(t, client.fetch("GET", "/", ""), "200 ")

	results := client.startRequests(requestCount, "GET", "/", "")
	testutil.WaitUntil(t, "requests are queued", func() bool { return fixture.getServiceStats("web").Queued > 0 })
	assertText(t, client.fetch("GET", "/other", ""), "200 other")
	statusCounts := map[string]int{}
	for range requestCount {
		statusCounts[waitForValue(t, "a response", results)[:3]]++
	}
	t.Logf("statuses %v on %d connections", statusCounts, connectionCount.Load())
	testutil.AssertEqual(t, "answered or refused requests", statusCounts["200"]+statusCounts["503"], requestCount)
	if count := connectionCount.Load(); count >= requestCount {
		t.Errorf("the backend got %d connections, expected fewer than one per request", count)
	}
}

func TestDefaultLimitAdmitsLongPollsAndStreams(t *testing.T) {
	t.Parallel()
	const requestCount = 300
	for _, target := range []string{"/poll", "/stream"} {
		t.Run(target, func(t *testing.T) {
			var arrivedCount atomic.Int32
			allArrived := make(chan struct{})
			fixture := startGateway(t, gateway.Config{})
			fixture.addHTTPBackend(protocolHTTP11, func(w http.ResponseWriter, r *http.Request) {
				if target == "/stream" {
					flushText(w, "")
				}
				count := arrivedCount.Add(1)
				if count == requestCount {
					close(allArrived)
				}
				select {
				case <-allArrived:
				case <-r.Context().Done():
				}
			})
			results := newHTTPClient(t, protocolH2C, fixture.addr).startRequests(requestCount, "GET", target, "")
			for range requestCount {
				assertText(t, waitForValue(t, "a response", results), "200 ")
			}
		})
	}
}

func TestHungServiceLeavesCapacityForOthers(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		limits    gateway.Limits
		bodyBytes int
	}{
		"requests": {gateway.Limits{Requests: 40}, 0},
		"memory":   {gateway.Limits{BufferBytes: 4 << 20}, 60 << 10},
	} {
		t.Run(name, func(t *testing.T) {
			const requestCount = 100
			hung := startGatedBackend(t, protocolH2C, "hung")
			config := newWebConfig(t, gateway.Service{Protocol: protocolH2C, Backends: []string{hung.address}, MaxRequests: 2})
			config.Limits = test.limits
			fixture := startGateway(t, config)
			newHTTPClient(t, protocolH2C, fixture.addr).startRequests(requestCount, "POST", "/", strings.Repeat("x", test.bodyBytes))
			testutil.WaitUntil(t, "each request is running, queued or refused", func() bool {
				stats := fixture.getServiceStats("web")
				return stats.Rejections > 0 && 2+stats.Queued+int(stats.Requests["5xx"]) == requestCount
			})
			assertText(t, newHTTPClient(t, protocolHTTP11, fixture.addr).fetch("GET", "/other", ""), "200 other")
		})
	}
}

func TestAnsweredStreamsMayUseTheWholeRequestLimit(t *testing.T) {
	t.Parallel()
	const limit = 20
	address := startHTTPBackend(t, newProtocols(protocolHTTP11), func(w http.ResponseWriter, r *http.Request) {
		flushText(w, "open")
		<-r.Context().Done()
	})
	config := newWebConfig(t, gateway.Service{Protocol: protocolHTTP11, Backends: []string{address}})
	config.Limits.Requests = limit
	client := newHTTPClient(t, protocolH2C, startGateway(t, config).addr)
	for range limit {
		testutil.AssertEqual(t, "status", client.openResponse(client.newRequest("GET", "/", nil)).StatusCode, 200)
	}
}

func TestNegativeServiceLimitsAreRejected(t *testing.T) {
	for key, service := range map[string]gateway.Service{"max_requests": {MaxRequests: -1}, "max_pending": {MaxPending: new(-1)}} {
		err := gateway.Config{Services: map[string]gateway.Service{"web": service}}.Validate()
		if err == nil || !strings.Contains(err.Error(), key) {
			t.Errorf("got %v, expected an error that names %s", err, key)
		}
	}
}
