package gateway_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
)

// newNamedHandler responds with name and the request target, and copies two forwarded headers to the response.
func newNamedHandler(name string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header()["Saw-Cert"], w.Header()["Saw-Proto"] = r.Header["X-Forwarded-Client-Cert"], r.Header["X-Forwarded-Proto"]
		_, _ = fmt.Fprint(w, name, " ", r.RequestURI)
	})
}

// startTestServer serves h over HTTP/1.1, or over TLS with HTTP/2 and HTTP/1.1 if tlsConfig is not nil.
func startTestServer(t testing.TB, h http.Handler, tlsConfig *tls.Config) string {
	srv := httptest.NewUnstartedServer(h)
	srv.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	if tlsConfig != nil {
		srv.TLS, srv.EnableHTTP2 = tlsConfig, true
		tlsConfig.NextProtos = []string{"h2", "http/1.1"}
		srv.StartTLS()
	} else {
		srv.Start()
	}
	t.Cleanup(srv.Close)
	return srv.Listener.Addr().String()
}

func newStaticHTTPService(backends ...string) gateway.Service {
	return gateway.Service{Protocol: "http", Backends: backends}
}

// startNamedServices starts a backend with newNamedHandler for each name, and returns them as static services.
func startNamedServices(t testing.TB, names ...string) map[string]gateway.Service {
	services := map[string]gateway.Service{}
	for _, name := range names {
		services[name] = newStaticHTTPService(startTestServer(t, newNamedHandler(name), nil))
	}
	return services
}

func (f *gatewayFixture) addNamedHTTPBackend(service, name string, labels map[string]string, routes ...string) (*registry.Registration, string) {
	addr := startTestServer(f.t, newNamedHandler(name), nil)
	return f.register(registry.Instance{Service: service, Address: addr, Protocol: "http", Routes: routes, Metadata: labels}), addr
}

func (f *gatewayFixture) mustReload(cfg gateway.Config) {
	f.t.Helper()
	testutil.RequireNoError(f.t, f.gw.Reload(cfg))
}

// urlClient is an HTTP client that dials one address regardless of the URL's host.
type urlClient struct {
	t         testing.TB
	transport *http.Transport
}

func newURLClient(t testing.TB, addr string) urlClient {
	client := urlClient{t, &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", addr)
	}}}
	t.Cleanup(client.transport.CloseIdleConnections)
	return client
}

// get sends a GET with headers of the form "Name: value". The summary is the body of a 200, the status and
// body of another response, or the error.
func (c urlClient) get(url string, headers ...string) (summary string, resp *http.Response) {
	req := testutil.Must(http.NewRequestWithContext(newContext(c.t), "GET", url, nil))
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		req.Header.Add(name, value)
	}
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		return "error: " + err.Error(), nil
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	switch {
	case err != nil:
		return "truncated: " + string(body), resp
	case resp.StatusCode != http.StatusOK:
		return fmt.Sprint(resp.StatusCode, " ", string(body)), resp
	}
	return string(body), resp
}

// requireResponse ends the test unless the summary from get equals expected. A trailing "…" makes expected a prefix.
func (c urlClient) requireResponse(url, expected string, headers ...string) *http.Response {
	c.t.Helper()
	actual, resp := c.get(url, headers...)
	prefix, isPrefix := strings.CutSuffix(expected, "…")
	if actual != expected && (!isPrefix || !strings.HasPrefix(actual, prefix)) {
		c.t.Fatalf("GET %s %q = %q, expected %q", url, headers, actual, expected)
	}
	return resp
}
