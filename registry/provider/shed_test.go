package provider

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/usherlb/usher/internal/meter"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/loadreport"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestLimitShedsCallsButNotStreamsProbesOrHealthChecks(t *testing.T) {
	t.Parallel()
	s := startServer(t, newProvider(connectRegistry(t, zootest.Start(t)), WithConcurrencyLimit(1)), listenOnLoopback())
	instanceID := waitForView(t, s.reg, hasInstanceCount(1)).Instances[0].ID
	blocked := s.startBlockingCall(t.Context())
	s.waitForLoad(t, 1)

	var trailer metadata.MD
	_, err := s.client.EmptyCall(t.Context(), &testpb.Empty{}, grpc.Trailer(&trailer)) // Its handler would block.
	if status.Code(err) != codes.Unavailable || !loadreport.IsShed(instanceID, trailer.Get(loadreport.ShedHeader)...) {
		t.Errorf("at the limit, error = %v and trailer = %q", err, trailer)
	}
	if actual := parseTrailerReport(t, trailer); actual.InFlight != 1 || actual.ErrorRate != 0 {
		t.Errorf("report = %+v", actual)
	}
	testutil.Must(healthpb.NewHealthClient(s.conn).Check(t.Context(), &healthpb.HealthCheckRequest{}))
	testutil.Must(sendProbe(openProbes(t, s.conn)))
	stream := testutil.Must(s.client.FullDuplexCall(t.Context()))
	s.waitForLoad(t, 2)
	if actual := s.Stats(); actual.LimitSheds != 1 || actual.ConcurrencyLimit != 1 {
		t.Errorf("stats = %+v", actual)
	}
	testutil.RequireNoError(t, stream.CloseSend())
	close(s.release)
	testutil.RequireNoError(t, <-blocked)
}

func TestGRPCHandlerCannotMarkACallAsShed(t *testing.T) {
	t.Parallel()
	p := newProvider(connectRegistry(t, zootest.Start(t)))
	forward := func(ctx context.Context, _ any, _ *grpc.UnaryServerInfo, _ grpc.UnaryHandler) (any, error) {
		setTrailer(ctx, metadata.Pairs(loadreport.ShedHeader, p.instance.ID))
		return nil, status.Error(codes.Unavailable, "a nested call was shed")
	}
	s := startServer(t, p, listenOnLoopback(), grpc.ChainUnaryInterceptor(forward))
	var trailer metadata.MD
	_, err := s.client.EmptyCall(t.Context(), &testpb.Empty{}, grpc.Trailer(&trailer))
	if status.Code(err) != codes.Unavailable || loadreport.IsShed(p.instance.ID, trailer.Get(loadreport.ShedHeader)...) {
		t.Errorf("error = %v and trailer = %q", err, trailer)
	}
}

func TestHTTPHandlerCannotMarkARequestAsShed(t *testing.T) {
	t.Parallel()
	forward := func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set(loadreport.ShedHeader, "id")
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	response := httptest.NewRecorder()
	recordingHandler{meter.New(meter.NoLimit), http.HandlerFunc(forward), "id"}.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
	if actual := response.Header().Values(loadreport.ShedHeader); len(actual) != 0 {
		t.Errorf("%s = %q", loadreport.ShedHeader, actual)
	}
}

func TestHTTPLimitShedsRequestsButNotStreamsProbesOrHealthChecks(t *testing.T) {
	t.Parallel()
	s := startHTTPFixture(t, registry.ProtocolHTTP, WithConcurrencyLimit(1))
	instanceID := waitForView(t, s.reg, hasInstanceCount(1)).Instances[0].ID
	held := make(chan struct{})
	go func() {
		defer close(held)
		s.assertGet(t, "/hold", http.StatusOK, "done")
	}()
	s.waitForLoad(t, 1)

	for _, test := range []struct {
		path, key, value string
		status           int
	}{
		{"/empty", "Accept", "*/*", http.StatusServiceUnavailable},
		{"/empty", "Accept", "text/event-stream", http.StatusOK},
		{"/empty", "Upgrade", "websocket", http.StatusOK},
		{"/healthz", "Accept", "*/*", http.StatusNotFound},
		{loadreport.ProbeMethod, "Accept", "*/*", http.StatusNoContent},
	} {
		req := testutil.Must(http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+s.lis.Addr().String()+test.path, nil))
		req.Header.Set(test.key, test.value)
		resp := testutil.Must(s.httpClient.Do(req))
		resp.Body.Close()
		isShed := loadreport.IsShed(instanceID, resp.Header.Values(loadreport.ShedHeader)...)
		if resp.StatusCode != test.status || isShed != (test.status == http.StatusServiceUnavailable) {
			t.Errorf("%+v: status %d, shed %v", test, resp.StatusCode, isShed)
		}
	}
	close(s.release)
	<-held
}

// Each transport gets twice the capacity of one worker whose calls take 20 ms.
func TestDefaultsKeepGoodputUnderOverload(t *testing.T) {
	const serviceTime, callCount = 20 * time.Millisecond, 2000
	transports := map[string]func(context.Context, *meter.Meter, func(context.Context)){
		"grpc": func(ctx context.Context, m *meter.Meter, work func(context.Context)) {
			_, _ = (&Provider{meter: m}).interceptUnary(ctx, nil, &grpc.UnaryServerInfo{}, func(ctx context.Context, _ any) (any, error) {
				work(ctx)
				return nil, ctx.Err()
			})
		},
		"http": func(ctx context.Context, m *meter.Meter, work func(context.Context)) {
			req := httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil)
			req.Header.Set(loadreport.TimeoutHeader, "1000")
			next := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { work(ctx) })
			recordingHandler{m, next, "id"}.ServeHTTP(httptest.NewRecorder(), req)
		},
	}
	for name, serveCall := range transports {
		synctest.Test(t, func(t *testing.T) {
			m, worker, successes := meter.New(meter.NoLimit), make(chan struct{}, 1), make(chan struct{}, callCount)
			work := func(ctx context.Context) {
				select {
				case worker <- struct{}{}:
				case <-ctx.Done():
					return
				}
				time.Sleep(serviceTime)
				<-worker
				if ctx.Err() == nil {
					successes <- struct{}{}
				}
			}
			for range callCount {
				go func() {
					ctx, cancel := context.WithTimeout(t.Context(), time.Second)
					defer cancel()
					serveCall(ctx, m, work)
				}()
				time.Sleep(serviceTime / 2)
			}
			synctest.Sleep(2 * time.Second)
			if stats := m.Stats(); len(successes) < callCount/2*9/10 || stats.DeadlineSheds == 0 || stats.Calls != 0 {
				t.Errorf("%s: %d of %d calls succeeded; stats = %+v", name, len(successes), callCount, stats)
			}
		})
	}
}

func TestConcurrencyLimitVariable(t *testing.T) {
	reg := connectRegistry(t, zootest.Start(t))
	t.Setenv(meter.LimitVariable, " 8\r\n")
	if actual := newProvider(reg).Stats().ConcurrencyLimit; actual != 8 {
		t.Errorf("limit = %d", actual)
	}
	t.Setenv(meter.LimitVariable, "auto")
	err := newProvider(reg).ServeGRPC(t.Context(), grpc.NewServer(), listenOnLoopback())
	if err == nil || !strings.Contains(err.Error(), `USHER_CONCURRENCY_LIMIT: invalid concurrency limit "auto"`) {
		t.Errorf("error = %v", err)
	}
	if p := newProvider(reg, WithAdaptiveConcurrencyLimit()); p.limitErr != nil || p.limit != meter.AdaptiveLimit {
		t.Errorf("the option does not take precedence: limit %d, error %v", p.limit, p.limitErr)
	}
}
