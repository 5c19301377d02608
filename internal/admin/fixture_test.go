package admin_test

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/admin"
	"github.com/usherlb/usher/internal/pool"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/zoo/zootest"
)

const (
	token  = "open-sesame"
	bearer = "Authorization: Bearer " + token
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// gatewayFixture is a gateway with its registry client.
type gatewayFixture struct {
	t          *testing.T
	reg        *registry.Client
	gateway    *gateway.Gateway
	trafficURL string
}

func startReadyGateway(t *testing.T, cfg gateway.Config) *gatewayFixture {
	t.Helper()
	s := startGateway(t, zootest.Start(t), cfg)
	testutil.WaitUntil(t, "the gateway is ready", s.gateway.Ready)
	return s
}

func startGateway(t *testing.T, zk string, cfg gateway.Config) *gatewayFixture {
	t.Helper()
	s := &gatewayFixture{t: t}
	var err error
	s.reg, err = registry.Connect(t.Context(), zk, registry.WithLogger(slog.New(slog.DiscardHandler)), registry.WithStateDir(""))
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { s.reg.Close() })
	s.gateway, err = gateway.New(s.reg, cfg)
	testutil.RequireNoError(t, err)
	s.trafficURL = s.serve(s.gateway.Serve)
	return s
}

// serve runs a server on loopback until the test ends, and returns its URL.
func (s *gatewayFixture) serve(serve func(context.Context, net.Listener) error) string {
	lis, err := net.Listen("tcp", "127.0.0.1:0")
	testutil.RequireNoError(s.t, err)
	served := make(chan error, 1)
	go func() { served <- serve(s.t.Context(), lis) }()
	s.t.Cleanup(func() { testutil.RequireNoError(s.t, <-served) })
	return "http://" + lis.Addr().String()
}

// wildcardListener is a loopback listener whose Addr is the wildcard address.
type wildcardListener struct{ net.Listener }

func (wildcardListener) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4zero} }

func (s *gatewayFixture) startAdmin(token string, isWildcard bool) string {
	return s.serve(func(ctx context.Context, lis net.Listener) error {
		if isWildcard {
			lis = wildcardListener{lis}
		}
		return admin.Serve(ctx, lis, admin.Config{Gateway: s.gateway, Registry: s.reg, Token: token})
	})
}

// registerBackend starts an HTTP backend, which fails for paths that end in /fail, and returns its address.
func (s *gatewayFixture) registerBackend(service string, metadata map[string]string, routes ...string) string {
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/fail") {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	s.t.Cleanup(backend.Close)
	address := backend.Listener.Addr().String()
	r, err := s.reg.Register(registry.Instance{Service: service, Address: address, Protocol: "http", Routes: routes, Metadata: metadata})
	testutil.RequireNoError(s.t, err)
	testutil.RequireNoError(s.t, r.Wait(s.t.Context()))
	for _, route := range routes {
		testutil.WaitUntil(s.t, "the gateway has a route to "+address, func() bool {
			_, all := s.gateway.EndpointStatuses(service)
			_, _, err := s.gateway.Lookup(&url.URL{Path: route}, nil)
			return err == nil && slices.ContainsFunc(all, func(e pool.EndpointStatus) bool { return e.Address == address })
		})
	}
	return address
}

// sendRequest makes a POST if there is a body, and otherwise a GET.
func sendRequest(t *testing.T, url, body string, fields ...string) (status int, responseBody string) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, strings.NewReader(body))
	testutil.RequireNoError(t, err)
	req.Close = true
	if body != "" {
		req.Method = http.MethodPost
	}
	for _, field := range fields {
		if name, value, _ := strings.Cut(field, ": "); name == "Host" {
			req.Host = value
		} else if name != "" {
			req.Header.Set(name, value)
		}
	}
	resp, err := http.DefaultClient.Do(req)
	testutil.RequireNoError(t, err)
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	testutil.RequireNoError(t, err)
	return resp.StatusCode, string(data)
}

func expectResponse(t *testing.T, status int, substring, url, body string, fields ...string) {
	t.Helper()
	if actual, responseBody := sendRequest(t, url, body, fields...); actual != status || !strings.Contains(responseBody, substring) {
		t.Errorf("%s %.60s %q = %d %.300s; expected %d with %s", url, body, fields, actual, responseBody, status, substring)
	}
}

func getJSON[T any](t *testing.T, url string) (document T) {
	t.Helper()
	status, body := sendRequest(t, url, "")
	if status != http.StatusOK {
		t.Fatalf("%s = %d %s", url, status, body)
	}
	testutil.RequireNoError(t, json.Unmarshal([]byte(body), &document))
	return document
}
