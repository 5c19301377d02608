package gateway_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/loadreport"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/provider"
)

func TestProbesResumeAfterTransientError(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	for _, upstream := range []string{protocolHTTP11, protocolH2C} {
		t.Run(upstream, func(t *testing.T) {
			t.Parallel()
			fixture := startGateway(t, gateway.Config{})
			var reprobedCount atomic.Int64
			for _, status := range []int{http.StatusServiceUnavailable, http.StatusTooManyRequests} {
				var probes atomic.Int64
				addr := startHTTPBackend(t, newProtocols(upstream), func(w http.ResponseWriter, r *http.Request) {
					w.Header().Set(loadreport.HeaderName, loadreport.Report{Latency: 20 * time.Millisecond}.Header())
					if r.URL.Path != loadreport.ProbeMethod {
						return
					}
					switch probes.Add(1) {
					case 1:
						http.Error(w, "busy", status)
						return
					case 2:
						reprobedCount.Add(1)
					}
					w.WriteHeader(http.StatusNoContent)
				})
				fixture.register(registry.Instance{Service: "web", Address: addr, Protocol: upstream, Routes: []string{"/"}, Probe: true})
			}
			c := newHTTPClient(t, protocolHTTP11, fixture.addr)
			testutil.WaitUntil(t, "both are probed again", func() bool {
				c.fetch("GET", "/", "")
				time.Sleep(10 * time.Millisecond) // The load reports become stale, so the next request probes.
				return reprobedCount.Load() == 2
			})
		})
	}
}

func TestHTTPProvidersAreProbed(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	for _, upstream := range []string{protocolHTTP11, protocolH2C} {
		t.Run(upstream, func(t *testing.T) {
			t.Parallel()
			fixture := startGateway(t, gateway.Config{})
			var probes atomic.Int64
			for range 2 {
				p := provider.New(fixture.reg, registry.Instance{Service: "web", Routes: []string{"/"}}, provider.WithLinger(0))
				srv := &http.Server{Protocols: newProtocols(upstream), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					time.Sleep(20 * time.Millisecond)
					echoBody(w, r)
				})}
				// This runs once the provider has wrapped the handler, and before any request.
				srv.BaseContext = func(net.Listener) context.Context {
					metered := srv.Handler
					srv.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
						if strings.HasPrefix(r.URL.Path, "/usher.v1.") {
							probes.Add(1)
						}
						metered.ServeHTTP(w, r)
					})
					return context.Background()
				}
				lis := listenLoopback(t)
				runInBackground(t, func(ctx context.Context) error { return p.ServeHTTPServer(ctx, srv, lis) })
				testutil.WaitUntil(t, "the provider is listed", func() bool { return fixture.gw.Knows("web", lis.Addr().String()) })
			}
			c := newHTTPClient(t, protocolHTTP11, fixture.addr)
			// The gateway backs off after a probe response that it cannot parse, so a high count implies valid responses.
			testutil.WaitUntil(t, "the providers receive probes", func() bool {
				resp := c.openResponse(c.newRequest("POST", "/", strings.NewReader("body")))
				assertText(t, resp.Header.Get(loadreport.HeaderName)+summarizeResponse(&resp, nil), "200 body")
				time.Sleep(10 * time.Millisecond) // The load reports become stale, so the next request probes.
				return probes.Load() > 10
			})
		})
	}
}

type probeCountingStream struct {
	grpc.ServerStream
	count *atomic.Int64
}

func (s probeCountingStream) SendMsg(m any) error {
	s.count.Add(1)
	return s.ServerStream.SendMsg(m)
}

func TestGatewayProbesProviders(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	fixture := startGateway(t, gateway.Config{})
	var probes atomic.Int64
	for range 2 {
		p := provider.New(fixture.reg, registry.Instance{Service: "test"}, provider.ExposeRoutes(), provider.WithLinger(0))
		srv := grpc.NewServer(append(p.ServerOptions(), grpc.ChainStreamInterceptor(
			func(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
				if info.FullMethod == loadreport.ProbeMethod {
					stream = probeCountingStream{stream, &probes}
				}
				return handler(srv, stream)
			}))...)
		testpb.RegisterTestServiceServer(srv, stubService{unary: func(ctx context.Context, req *testpb.SimpleRequest) (*testpb.SimpleResponse, error) {
			time.Sleep(20 * time.Millisecond)
			return echoPayload(ctx, req)
		}})
		lis := listenLoopback(t)
		runInBackground(t, func(ctx context.Context) error { return p.ServeGRPC(ctx, srv, lis) })
		testutil.WaitUntil(t, "the provider is listed", func() bool { return fixture.gw.Knows("test", lis.Addr().String()) })
	}
	client := fixture.newGRPCClient()
	testutil.WaitUntil(t, "the providers receive probes", func() bool {
		testutil.Must(client.UnaryCall(newContext(t), &testpb.SimpleRequest{Payload: newPayload(100 << 10)}))
		time.Sleep(10 * time.Millisecond) // The load reports become stale, so the next call probes.
		return probes.Load() > 10
	})
}

func TestHangingHTTPProbeDoesNotExcludeAWorkingServer(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	fixture := startGateway(t, gateway.Config{})
	var isProbeCancelled atomic.Bool
	for _, name := range []string{"hanging", "healthy"} {
		address := startHTTPBackend(t, newProtocols(protocolHTTP11), func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set(loadreport.HeaderName, loadreport.Report{Latency: 20 * time.Millisecond}.Header())
			switch {
			case r.URL.Path != loadreport.ProbeMethod:
				_, _ = io.WriteString(w, name)
			case name == "hanging":
				<-r.Context().Done()
				isProbeCancelled.Store(true)
			default:
				w.WriteHeader(http.StatusNoContent)
			}
		})
		fixture.register(registry.Instance{Service: "web", Address: address, Protocol: protocolHTTP11, Routes: []string{"/"}, Probe: true})
	}
	client := newHTTPClient(t, protocolHTTP11, fixture.addr)
	testutil.WaitUntil(t, "the server gets a request after its probe has timed out", func() bool {
		time.Sleep(10 * time.Millisecond) // The reports become stale, so the next request probes.
		return client.fetch("GET", "/", "") == "200 hanging" && isProbeCancelled.Load()
	})
}
