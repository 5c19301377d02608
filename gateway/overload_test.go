package gateway_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/loadreport"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/provider"
	"github.com/usherlb/usher/stats"
)

// addInstanceWithID registers an instance of "web" with the id, which answers probes with status 404.
func (f *gatewayFixture) addInstanceWithID(protocol, id string, handler http.HandlerFunc) {
	address := startHTTPBackend(f.t, newProtocols(protocol), func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == loadreport.ProbeMethod {
			http.NotFound(w, r)
			return
		}
		handler(w, r)
	})
	f.register(registry.Instance{Service: "web", ID: id, Probe: true, Address: address, Protocol: protocol, Routes: []string{"/"}})
}

func newSheddingHandler(id string, attemptCount *atomic.Int32) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		attemptCount.Add(1)
		w.Header().Set(loadreport.ShedHeader, id)
		w.WriteHeader(http.StatusServiceUnavailable)
		_, _ = io.WriteString(w, "shed")
	}
}

func (f *gatewayFixture) waitForReadyEndpoints(service string, count int, sendRequest func()) {
	testutil.WaitUntil(f.t, "every instance is ready", func() bool {
		sendRequest()
		readyCount := 0
		for _, endpoint := range f.getServiceStats(service).Endpoints {
			if endpoint.State == stats.StateReady || endpoint.State == stats.StateWarming {
				readyCount++
			}
		}
		return readyCount == count
	})
}

func TestShedRequestIsRetriedElsewhere(t *testing.T) {
	forEachProtocolPair(t, func(p protocolPair) {
		fixture := startGateway(p.T, gateway.Config{Routes: []gateway.Route{{Retries: new(0)}}})
		var shedCount atomic.Int32
		fixture.addInstanceWithID(p.upstream, "a", newSheddingHandler("a", &shedCount))
		fixture.addInstanceWithID(p.upstream, "b", echoBody)
		client := newHTTPClient(p.T, p.downstream, fixture.addr)
		fixture.waitForReadyEndpoints("web", 2, func() { client.fetch("GET", "/", "") })
		previousCount := shedCount.Load()
		testutil.WaitUntil(p.T, "3 requests are shed", func() bool {
			assertText(p.T, client.fetch("POST", "/", "order"), "200 order")
			return shedCount.Load() >= previousCount+3
		})
		testutil.WaitUntil(p.T, "the sheds are counted", func() bool { return fixture.getServiceStats("web").Sheds >= 3 })
	})
}

func TestShedRetriesHaveABudgetAndEjectNobody(t *testing.T) {
	t.Parallel()
	const requestCount = 100
	fixture := startGateway(t, gateway.Config{})
	var attemptCount atomic.Int32
	for _, id := range []string{"a", "b", "c"} {
		fixture.addInstanceWithID(protocolHTTP11, id, newSheddingHandler(id, &attemptCount))
	}
	client := newHTTPClient(t, protocolHTTP11, fixture.addr)
	for range requestCount {
		previousCount := attemptCount.Load()
		resp := client.openResponse(client.newRequest("POST", "/", nil))
		testutil.AssertEqual(t, "shed header", resp.Header.Get(loadreport.ShedHeader), "")
		assertText(t, summarizeResponse(&resp, nil), "503 shed")
		if count := attemptCount.Load() - previousCount; count > 2 {
			t.Fatalf("a request had %d attempts, expected at most 2", count)
		}
	}
	service := fixture.getServiceStats("web")
	if service.Retries > requestCount/5 {
		t.Errorf("%d retries of %d requests, expected at most 20%%", service.Retries, requestCount)
	}
	for _, endpoint := range service.Endpoints {
		testutil.AssertEqual(t, "failures", endpoint.Failures, 0)
	}
}

func TestShedHeaderOfAnotherPartyIsIgnored(t *testing.T) {
	t.Parallel()
	fixture := startGateway(t, gateway.Config{})
	var attemptCount atomic.Int32
	for _, id := range []string{"a", "b"} {
		fixture.addInstanceWithID(protocolHTTP11, id, func(w http.ResponseWriter, r *http.Request) {
			testutil.AssertEqual(t, "the client's shed header", r.Header.Get(loadreport.ShedHeader), "")
			newSheddingHandler("dependency", &attemptCount)(w, r)
		})
	}
	client := newHTTPClient(t, protocolHTTP11, fixture.addr)
	req := client.newRequest("POST", "/", nil)
	req.Header.Set(loadreport.ShedHeader, "a")
	resp := client.openResponse(req)
	testutil.AssertEqual(t, "shed header", resp.Header.Get(loadreport.ShedHeader), "")
	testutil.AssertEqual(t, "attempts", attemptCount.Load(), 1)
}

func TestCallsThatAProviderShedsRunOnceOnAnother(t *testing.T) {
	t.Parallel()
	fixture := startGateway(t, gateway.Config{})
	entered := make(chan struct{}, 2)
	var runCount atomic.Int32
	for range 2 {
		p := provider.New(fixture.reg, registry.Instance{Service: "test"}, provider.ExposeRoutes(), provider.WithLinger(0), provider.WithConcurrencyLimit(1))
		srv := grpc.NewServer(p.ServerOptions()...)
		testpb.RegisterTestServiceServer(srv, stubService{unary: func(ctx context.Context, req *testpb.SimpleRequest) (*testpb.SimpleResponse, error) {
			runCount.Add(1)
			if req.Payload != nil {
				entered <- struct{}{}
				<-ctx.Done()
			}
			return &testpb.SimpleResponse{}, nil
		}})
		lis := listenLoopback(t)
		runInBackground(t, func(ctx context.Context) error { return p.ServeGRPC(ctx, srv, lis) })
		testutil.WaitUntil(t, "the provider is listed", func() bool { return fixture.gw.Knows("test", lis.Addr().String()) })
	}
	testutil.Must(fixture.reg.UpdateSettings(newContext(t), "test", func(s *registry.Settings) error {
		s.Policy = registry.PolicyRoundRobin // It does not avoid the full provider.
		return nil
	}))
	client := fixture.newGRPCClient()
	fixture.waitForReadyEndpoints("test", 2, func() { _, _ = client.UnaryCall(newContext(t), &testpb.SimpleRequest{}) })
	occupyProvider := func() {
		runInBackground(t, func(ctx context.Context) error {
			_, _ = client.UnaryCall(ctx, &testpb.SimpleRequest{Payload: newPayload(1)})
			return nil
		})
		waitForValue(t, "the blocking call", entered)
	}

	occupyProvider()
	expectedRunCount := runCount.Load()
	testutil.WaitUntil(t, "2 calls are shed", func() bool {
		testutil.Must(client.UnaryCall(newContext(t), &testpb.SimpleRequest{}))
		expectedRunCount++
		return fixture.getServiceStats("test").Sheds >= 2
	})
	testutil.AssertEqual(t, "handler runs", runCount.Load(), expectedRunCount)

	occupyProvider()
	var trailer metadata.MD
	_, err := client.UnaryCall(newContext(t), &testpb.SimpleRequest{}, grpc.Trailer(&trailer))
	testutil.AssertEqual(t, "code", status.Code(err), codes.Unavailable)
	testutil.AssertEqual(t, "shed trailers", len(trailer.Get(loadreport.ShedHeader)), 0)
}

func TestProviderLearnsTheRouteTimeout(t *testing.T) {
	t.Parallel()
	fixture := startGateway(t, gateway.Config{Routes: []gateway.Route{{Timeout: time.Hour}}})
	fixture.addInstanceWithID(protocolHTTP11, "a", func(w http.ResponseWriter, r *http.Request) {
		milliseconds, _ := strconv.Atoi(r.Header.Get(loadreport.TimeoutHeader))
		_, _ = fmt.Fprint(w, (time.Duration(milliseconds) * time.Millisecond).Round(time.Minute))
	})
	client := newHTTPClient(t, protocolHTTP11, fixture.addr)
	for stated, expected := range map[string]string{"": "1h0m0s", "soon": "1h0m0s", "7200000": "1h0m0s", "60000": "1m0s"} {
		req := client.newRequest("GET", "/", nil)
		req.Header.Set(loadreport.TimeoutHeader, stated)
		assertText(t, summarizeResponse(client.RoundTrip(req)), "200 "+expected)
	}
}

func TestORCAUtilizationSteersRequests(t *testing.T) {
	t.Parallel()
	fixture := startGateway(t, gateway.Config{})
	for name, utilization := range map[string]float64{"busy": 0.95, "idle": 0.1} {
		fixture.addHTTPBackend(protocolHTTP11, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set(loadreport.ORCAHeader, loadreport.ORCAReport{Utilization: utilization, RPS: 100}.Header())
			_, _ = io.WriteString(w, name)
		})
	}
	client := newHTTPClient(t, protocolHTTP11, fixture.addr)
	fixture.waitForReadyEndpoints("web", 2, func() { client.fetch("GET", "/", "") })
	testutil.WaitUntil(t, "the idle instance gets 80% of the requests", func() bool {
		idleCount := 0
		for range 100 {
			if client.fetch("GET", "/", "") == "200 idle" {
				idleCount++
			}
		}
		return idleCount >= 80
	})
	resp := client.openResponse(client.newRequest("GET", "/", nil))
	testutil.AssertEqual(t, "ORCA header", resp.Header.Get(loadreport.ORCAHeader), "")
}
