package gateway_test

import (
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/stats"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestConfigErrorsContainTheFieldPath(t *testing.T) {
	t.Parallel()
	route := func(r gateway.Route) gateway.Config {
		r.Service = "a"
		return gateway.Config{Routes: []gateway.Route{{Prefix: "/taken/", Service: "a"}, r}}
	}
	service := func(s gateway.Service) gateway.Config {
		return gateway.Config{Services: map[string]gateway.Service{"a": s}}
	}
	ca := newTestCA(t)
	one, other := ca.issueCertificate("one"), ca.issueCertificate("other")
	for _, tt := range []struct {
		cfg  gateway.Config
		path string
	}{
		{route(gateway.Route{Host: "a.test:80"}), "routes.1.host"},
		{route(gateway.Route{Host: "https://a.test"}), "routes.1.host"},
		{route(gateway.Route{Host: "a.test,b.test"}), "routes.1.host"},
		{route(gateway.Route{Host: "*."}), "routes.1.host"},
		{route(gateway.Route{Host: "."}), "routes.1.host"},
		{route(gateway.Route{Prefix: "api"}), "routes.1.prefix"},
		{route(gateway.Route{Prefix: "/api/*"}), "routes.1.prefix"},
		{route(gateway.Route{Prefix: "/a/%2e%2e/b"}), "routes.1.prefix"},
		{route(gateway.Route{Prefix: " /t%61ken"}), "routes.1"},
		{route(gateway.Route{Timeout: -1}), "routes.1.timeout"},
		{route(gateway.Route{Headers: map[string]string{"Host": "a"}}), "routes.1.headers.Host"},
		{route(gateway.Route{Headers: map[string]string{"A": "1", "a": "2"}}), "routes.1.headers.a"},
		{route(gateway.Route{Headers: map[string]string{"a": "1\n2"}}), "routes.1.headers.a"},
		{route(gateway.Route{RateLimit: gateway.RateLimit{Burst: 5}}), "routes.1.rate_limit"},
		{gateway.Config{Routes: []gateway.Route{{}}}, "routes.0.service"},
		{gateway.Config{RateLimit: gateway.RateLimit{PerSecond: math.NaN()}}, "rate_limit"},
		{gateway.Config{TrustedProxies: []string{"::1", "proxy"}}, "trusted_proxies.1"},
		{gateway.Config{Limits: gateway.Limits{Streams: -1}}, "limits.streams"},
		{service(newStaticHTTPService("127.0.0.1:1", "http://127.0.0.1:2")), "services.a.backends.1"},
		{service(gateway.Service{Protocol: "smtp", Backends: []string{"127.0.0.1:1"}}), "services.a.protocol"},
		{service(newStaticHTTPService()), "services.a.protocol"},
		{service(gateway.Service{TLS: &gateway.BackendTLS{CA: one.Key}}), "services.a.tls.ca"},
		{service(gateway.Service{TLS: &gateway.BackendTLS{Cert: one.Cert}}), "services.a.tls.key"},
		{gateway.Config{TLS: gateway.TLS{Required: true}}, "tls"},
		{gateway.Config{TLS: newServerTLS(one, gateway.Certificate{Cert: one.Cert, Key: other.Key})}, "tls.certificates.1"},
		{gateway.Config{TLS: gateway.TLS{Certificates: []gateway.Certificate{one}, ClientCA: ca.file + "x"}}, "tls.client_ca"},
	} {
		err := tt.cfg.Validate()
		if configErr, ok := errors.AsType[*gateway.ConfigError](err); !ok || strings.Join(configErr.Path, ".") != tt.path {
			t.Errorf("%+v: %v, expected a ConfigError at %s", tt.cfg, err, tt.path)
		}
	}
}

func TestConfiguredRoutesMatchAndStrip(t *testing.T) {
	t.Parallel()
	fixture := startGateway(t, gateway.Config{
		Services: startNamedServices(t, "any", "api", "exact", "wild", "canary", "both", "strip"),
		Routes: []gateway.Route{
			{Service: "any"},
			{Prefix: "/api/", Service: "api"},
			{Prefix: "/api", Headers: map[string]string{"X-Canary": " yes "}, Service: "canary"},
			{Prefix: "/api", Headers: map[string]string{"x-canary": "yes", "x-team": "a"}, Service: "both"},
			{Host: " WWW.Shop.Test. ", Prefix: "/cart", Service: "exact"},
			{Host: "[::1]", Service: "exact"},
			{Host: "*.shop.test", Service: "wild", StripPrefix: true},
			{Prefix: "/old/v1/", Service: "strip", StripPrefix: true},
		},
	})
	client := newURLClient(t, fixture.addr)
	for url, expected := range map[string]string{
		"a.test/":                  "any /",
		"a.test/api":               "api /api",
		"a.test/%61pi/x?q=/1":      "api /%61pi/x?q=/1",
		"a.test/apiary":            "any /apiary",
		"a.test/api%2Fx":           "any /api%2Fx",
		"WWW.shop.test.:81/cart/1": "exact /cart/1",
		"[::1]:81/":                "exact /",
		"www.shop.test/api":        "wild /api",
		"shop.test/":               "any /",
		"a.b.shop.test/api":        "api /api",
		"a.test/old/v1":            "strip /",
		"a.test/old/v1/":           "strip /",
		"a.test/old/v1?q=/1":       "strip /?q=/1",
		"a.test/%6fld/v1/a%2Fb/?q": "strip /a%2Fb/?q",
		"a.test/old/v1/../x":       "400 …",
		"a.test/old/v1/usher.v1.L": "404 …",
	} {
		client.requireResponse("http://"+url, expected)
	}
	client.requireResponse("http://a.test/api", "canary /api", "X-Canary: yes")
	client.requireResponse("http://a.test/api", "both /api", "X-Canary: yes", "X-Team: a")
	client.requireResponse("http://a.test/api", "api /api", "X-Canary: YES", "X-Team: a")
}

func TestConfiguredRouteWinsOverRegistrations(t *testing.T) {
	t.Parallel()
	fixture := startGateway(t, gateway.Config{
		Services: startNamedServices(t, "file"),
		Routes: []gateway.Route{
			{Prefix: "/taken", Service: "file"},
			{Prefix: "/shared", Headers: map[string]string{"x-file": "1"}, Service: "file"},
			{Prefix: "/v2", Service: "routeless", Metadata: map[string]string{"version": "v2"}},
			{Prefix: "/nobody", Service: "nobody"},
		},
	})
	fixture.addNamedHTTPBackend("rival", "rival", nil, "/taken/", "/shared/", "/")
	fixture.addNamedHTTPBackend("routeless", "v1", nil)
	fixture.addNamedHTTPBackend("routeless", "v2", map[string]string{"version": "v2"})
	client := newURLClient(t, fixture.addr)
	client.requireResponse("http://a.test/taken", "file /taken")
	client.requireResponse("http://a.test/shared", "rival /shared")
	client.requireResponse("http://a.test/shared", "file /shared", "X-File: 1")
	client.requireResponse("http://a.test/nobody", "503 …")
	for range 20 {
		client.requireResponse("http://a.test/v2", "v2 /v2")
	}
	if actual := fixture.gw.Stats().Conflicts; len(actual) != 1 || actual[0] != (stats.RouteConflict{Route: "/taken/", ActiveService: "file", ShadowedService: "rival"}) {
		t.Errorf("conflicts = %v", actual)
	}
}

func TestStaticBackendsNeedNoZooKeeper(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	zk := zootest.StartServer(t)
	zk.Stop()
	reg := testutil.Must(registry.Connect(t.Context(), zk.Addr(), registry.WithLogger(discardLogger), registry.WithStateDir("")))
	defer reg.Close()
	cfg := gateway.Config{Services: startNamedServices(t, "web"), Routes: []gateway.Route{{Prefix: "/web", Service: "web"}}}
	gw, lis := testutil.Must(gateway.New(reg, cfg)), listenLoopback(t)
	ctx, cancel := context.WithCancel(t.Context())
	served := make(chan error, 1)
	go func() { served <- gw.Serve(ctx, lis) }()
	defer func() {
		cancel()
		testutil.RequireNoError(t, <-served)
	}()

	client := newURLClient(t, lis.Addr().String())
	client.requireResponse("http://a.test/web", "web /web")
	client.requireResponse("http://a.test/other", "503 …")
	if !gw.Ready() {
		t.Error("not ready with only static backends")
	}
	cfg.Routes = append(cfg.Routes, gateway.Route{Prefix: "/registered", Service: "registered"})
	if err := gw.Reload(cfg); err != nil || gw.Ready() {
		t.Errorf("with a route into the registry: Reload = %v, Ready = %t", err, gw.Ready())
	}
	client.requireResponse("http://a.test/registered", "503 …")
	client.requireResponse("http://a.test/web", "web /web")
}

func TestConfiguredTimeoutEndsRequests(t *testing.T) {
	t.Parallel()
	web := startTestServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/begun" {
			_, _ = io.WriteString(w, "half")
			w.(http.Flusher).Flush()
		}
		<-r.Context().Done() // The server's Close blocks unless the gateway cancels the request.
	}), nil)
	rpc, _ := startGRPCBackend(t, stubService{unary: func(ctx context.Context, _ *testpb.SimpleRequest) (*testpb.SimpleResponse, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	}})
	fixture := startGateway(t, gateway.Config{
		Services: map[string]gateway.Service{"web": newStaticHTTPService(web), "rpc": {Backends: []string{rpc}}},
		Routes: []gateway.Route{
			{Service: "web", Timeout: 50 * time.Millisecond},
			{Prefix: testRoute, Service: "rpc", Timeout: 50 * time.Millisecond},
		},
	})
	client := newURLClient(t, fixture.addr)
	client.requireResponse("http://a.test/silent", "504 …")
	testutil.WaitUntil(t, "a started response is truncated", func() bool {
		actual, _ := client.get("http://a.test/begun")
		return actual == "truncated: half"
	})
	_, err := fixture.newGRPCClient().UnaryCall(newContext(t), &testpb.SimpleRequest{})
	assertGRPCStatus(t, err, codes.DeadlineExceeded, "usher: gateway timeout")
}

// twoRequestLimit is a rate limit whose bucket does not refill during a test.
var twoRequestLimit = gateway.RateLimit{PerSecond: 1e-6, Burst: 2}

func TestConfiguredRateLimits(t *testing.T) {
	t.Parallel()
	cfg := gateway.Config{
		Services:  startNamedServices(t, "web"),
		RateLimit: twoRequestLimit,
		Routes: []gateway.Route{
			{Service: "web"}, {Prefix: "/b", Service: "web"},
			{Prefix: "/own", Service: "web", RateLimit: twoRequestLimit},
			{Prefix: "/refills", Service: "web", RateLimit: gateway.RateLimit{PerSecond: 100, Burst: 1}},
		},
	}
	fixture := startGateway(t, cfg)
	client := newURLClient(t, fixture.addr)
	for _, path := range []string{"/a", "/b", "/own", "/own"} {
		client.requireResponse("http://a.test"+path, "web "+path)
	}
	fixture.mustReload(cfg)
	for _, path := range []string{"/a", "/b", "/own"} {
		newURLClient(t, fixture.addr).requireResponse("http://a.test"+path, "429 …", "X-Forwarded-For: 127.0.0.9")
	}
	_, err := fixture.newGRPCClient().UnaryCall(newContext(t), &testpb.SimpleRequest{})
	assertGRPCStatus(t, err, codes.ResourceExhausted, "too many requests")
	for _, expected := range []string{"429", "web"} {
		testutil.WaitUntil(t, "the response starts with "+expected, func() bool {
			// The bucket refills between polls, so only the second request of a pair can exceed the limit.
			first, _ := client.get("http://a.test/refills")
			second, _ := client.get("http://a.test/refills")
			return strings.HasPrefix(first, expected) || strings.HasPrefix(second, expected)
		})
	}
	cfg.RateLimit = gateway.RateLimit{}
	fixture.mustReload(cfg)
	client.requireResponse("http://a.test/a", "web /a")
}

func TestConfiguredRateLimitBehindProxies(t *testing.T) {
	t.Parallel()
	fixture := startGateway(t, gateway.Config{
		Services: startNamedServices(t, "web"), Routes: []gateway.Route{{Service: "web"}},
		RateLimit: twoRequestLimit, TrustedProxies: []string{" 127.0.0.1", "::ffff:127.9.0.0/112"},
	})
	client := newURLClient(t, fixture.addr)
	for _, sameClient := range [][3]string{
		{"127.0.0.2", "127.0.0.7, 127.0.0.2", "::ffff:127.0.0.2, 127.9.1.1"},
		{"127.0.0.3", "nonsense, 127.0.0.3", "127.0.0.3,127.0.0.1"},
		{"2001:db8::1", "2001:db8::2", "2001:db8::ffff:3"},
		{"2001:db8:0:1::1", "2001:db8:0:1::1", "2001:db8:0:1::1"},
	} {
		for i, expected := range []string{"web /", "web /", "429 …"} {
			client.requireResponse("http://a.test/", expected, "X-Forwarded-For: "+sameClient[i])
		}
	}
}
