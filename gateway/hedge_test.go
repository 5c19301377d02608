package gateway_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/interop"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
)

const (
	// warmUpCount requests give a latency estimate and the budget for several hedges.
	warmUpCount = 100
	stallTime   = 200 * time.Millisecond
)

// staller delays the first attempt of a request, on whichever instance it arrives.
type staller struct {
	// stalledInstance is the name of the instance with the stalled attempt. It is "" if the next attempt must stall.
	stalledInstance atomic.Value
	cancelledCount  atomic.Int32
}

func (s *staller) stallNextAttempt() { s.stalledInstance.Store("") }

// serveAttempt returns "stalled" after stallTime, or at once whether instance is the one with the stalled attempt.
func (s *staller) serveAttempt(ctx context.Context, instance string) string {
	isFirst := s.stalledInstance.CompareAndSwap("", instance)
	if !isFirst {
		return fmt.Sprint("same instance: ", s.stalledInstance.Load() == instance)
	}
	select {
	case <-ctx.Done():
		s.cancelledCount.Add(1)
	case <-time.After(stallTime):
	}
	return "stalled"
}

// addStallingBackends registers two instances of "web". Only a request with the query "stall" reaches the staller.
func (f *gatewayFixture) addStallingBackends(protocol string) *staller {
	s := new(staller)
	for _, name := range []string{"a", "b"} {
		f.addHTTPBackend(protocol, func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			if r.URL.RawQuery == "stall" {
				_, _ = fmt.Fprintf(w, "%s, %d bytes", s.serveAttempt(r.Context(), name), len(body))
			}
		})
	}
	return s
}

// fetchStalled warms path up, and then returns the response to a request whose first attempt stalls.
func (s *staller) fetchStalled(client httpClient, path, body string) string {
	for range warmUpCount {
		assertText(client.t, client.fetch("POST", path, ""), "200 ")
	}
	s.stallNextAttempt()
	return client.fetch("POST", path+"?stall", body)
}

func (f *gatewayFixture) setHedgePrefixes(service string, prefixes ...string) {
	testutil.Must(f.reg.UpdateSettings(newContext(f.t), service, func(s *registry.Settings) error {
		s.Hedge = prefixes
		return nil
	}))
	testutil.WaitUntil(f.t, "the gateway has the settings", func() bool {
		view, _ := f.gw.EndpointStatuses(service)
		return len(view.Settings.Hedge) > 0
	})
}

func TestHedgeGoesToAnotherInstanceAndCancelsTheLoser(t *testing.T) {
	forEachProtocolPair(t, func(p protocolPair) {
		fixture := startGateway(p.T, gateway.Config{Routes: []gateway.Route{{Prefix: "/safe", Hedge: new(true)}}})
		var wonCount atomic.Int32
		defer fixture.gw.Tap(func(record *gateway.AccessRecord) {
			if record.Hedge == "won" && record.Attempts == 2 {
				wonCount.Add(1)
			}
		})()
		s := fixture.addStallingBackends(p.upstream)
		client := newHTTPClient(p.T, p.downstream, fixture.addr)
		testutil.WaitUntil(p.T, "a hedge wins and the loser is cancelled", func() bool {
			response := s.fetchStalled(client, "/safe", "body")
			if response != "200 stalled, 4 bytes" {
				assertText(p.T, response, "200 same instance: false, 4 bytes")
			}
			return s.cancelledCount.Load() > 0 && wonCount.Load() > 0 && fixture.getServiceStats("web").HedgeWins > 0
		})
		testutil.WaitUntil(p.T, "no attempt is in flight", func() bool {
			endpoints := fixture.getServiceStats("web").Endpoints
			return endpoints[0].InFlight+endpoints[1].InFlight == 0
		})
		for _, endpoint := range fixture.getServiceStats("web").Endpoints {
			testutil.AssertEqual(p.T, "failures", endpoint.Failures, 0)
		}
	})
}

func TestUnmarkedRequestsAreNotHedged(t *testing.T) {
	t.Parallel()
	fixture := startGateway(t, gateway.Config{Routes: []gateway.Route{{Prefix: "/safe/never", Hedge: new(false)}}})
	s := fixture.addStallingBackends(protocolHTTP11)
	fixture.setHedgePrefixes("web", "/safe/")
	client := newHTTPClient(t, protocolHTTP11, fixture.addr)
	for _, path := range []string{"/unmarked", "/safety", "/safe/never"} {
		assertText(t, s.fetchStalled(client, path, ""), "200 stalled, 0 bytes")
	}
	testutil.AssertEqual(t, "hedges", fixture.getServiceStats("web").Hedges, 0)

	const bodyBytes = 100 << 10 // too large to buffer
	assertText(t, s.fetchStalled(client, "/safe/large", strings.Repeat("x", bodyBytes)), fmt.Sprintf("200 stalled, %d bytes", bodyBytes))
	testutil.WaitUntil(t, "a marked request is hedged", func() bool { return s.fetchStalled(client, "/safe/x", "") != "200 stalled, 0 bytes" })
}

// stallingService stalls unary calls that have a payload, and delays the start of a server stream that has one.
type stallingService struct {
	testpb.TestServiceServer
	staller     *staller
	name        string
	streamCount *atomic.Int32
}

func (s stallingService) UnaryCall(ctx context.Context, req *testpb.SimpleRequest) (*testpb.SimpleResponse, error) {
	if req.Payload == nil {
		return &testpb.SimpleResponse{}, nil
	}
	return &testpb.SimpleResponse{ServerId: s.staller.serveAttempt(ctx, s.name)}, nil
}

func (s stallingService) StreamingOutputCall(req *testpb.StreamingOutputCallRequest, stream testpb.TestService_StreamingOutputCallServer) error {
	s.streamCount.Add(1)
	if req.Payload != nil {
		time.Sleep(stallTime)
	}
	return s.TestServiceServer.StreamingOutputCall(req, stream)
}

func TestSettingsHedgeUnaryCallsButNotStreams(t *testing.T) {
	t.Parallel()
	fixture := startGateway(t, gateway.Config{})
	s, streamCount := new(staller), new(atomic.Int32)
	for _, name := range []string{"a", "b"} {
		fixture.addGRPCBackend(stallingService{interop.NewTestServer(), s, name, streamCount})
	}
	fixture.setHedgePrefixes("test", testRoute)
	client := fixture.newGRPCClient()
	warmUp := func() {
		for range warmUpCount {
			testutil.Must(client.UnaryCall(newContext(t), &testpb.SimpleRequest{}))
		}
	}
	testutil.WaitUntil(t, "a hedge wins", func() bool {
		warmUp()
		s.stallNextAttempt()
		reply := testutil.Must(client.UnaryCall(newContext(t), &testpb.SimpleRequest{Payload: newPayload(10)}))
		return reply.ServerId == "same instance: false"
	})

	warmUp()
	for i := range warmUpCount + 1 {
		req := &testpb.StreamingOutputCallRequest{ResponseParameters: []*testpb.ResponseParameters{{Size: 1}, {Size: 1}}}
		if i == warmUpCount {
			req.Payload = newPayload(1)
		}
		stream := testutil.Must(client.StreamingOutputCall(newContext(t), req))
		var err error
		for err == nil {
			_, err = stream.Recv()
		}
		testutil.AssertEqual(t, "end of the stream", err, io.EOF)
	}
	testutil.AssertEqual(t, "streams on the backends", streamCount.Load(), warmUpCount+1)
}

// Hedges, failed attempts and queued requests interleave. A leaked slot would leave requests queued.
func TestHedgesAndFailuresReleaseTheirSlots(t *testing.T) {
	t.Parallel()
	fixture := startGateway(t, gateway.Config{
		Routes:   []gateway.Route{{Hedge: new(true)}},
		Services: map[string]gateway.Service{"web": {MaxRequests: 2}},
	})
	var attemptCount atomic.Int32
	for range 3 {
		fixture.addHTTPBackend(protocolH2C, func(w http.ResponseWriter, r *http.Request) {
			sequence := attemptCount.Add(1)
			if sequence%23 == 0 {
				time.Sleep(20 * time.Millisecond)
			}
			switch {
			case sequence%46 == 0:
				panic(http.ErrAbortHandler)
			case sequence%31 == 0:
				w.WriteHeader(http.StatusServiceUnavailable)
			default:
				echoBody(w, r)
			}
		})
	}
	client := newHTTPClient(t, protocolH2C, fixture.addr)
	for _, clientCount := range []int{3, 12} {
		var clients sync.WaitGroup
		for i := range clientCount {
			clients.Go(func() {
				for j := range 1200 / clientCount {
					body := fmt.Sprint(i, "-", j)
					if response := client.fetch("POST", "/", body); response != "200 "+body && response != "503 " {
						assertPrefix(t, response, "502 ")
					}
				}
			})
		}
		clients.Wait()
	}
	stats := fixture.getServiceStats("web")
	testutil.AssertEqual(t, "queued requests", stats.Queued, 0)
	if stats.Hedges == 0 || stats.Hedges > 2400*5/100 {
		t.Errorf("%d hedges, expected some, and at most 5%% of 2400 requests", stats.Hedges)
	}
}
