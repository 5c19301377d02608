package gateway_test

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
)

func newTLSGatewayConfig(t *testing.T, secure gateway.TLS) gateway.Config {
	return gateway.Config{TLS: secure, Services: startNamedServices(t, "web"), Routes: []gateway.Route{{Service: "web"}}}
}

func TestTLSSharesThePortWithPlainText(t *testing.T) {
	t.Parallel()
	ca := newTestCA(t)
	cfg := newTLSGatewayConfig(t, newServerTLS(ca.issueCertificate("a.test")))
	fixture := startGateway(t, cfg)
	fixture.addGRPCBackend(newNamedService("rpc"))
	clientTLS := &tls.Config{RootCAs: ca.roots, ServerName: "a.test"}
	h2 := ca.newClient(fixture.addr)
	h2.transport.ForceAttemptHTTP2, h2.transport.TLSClientConfig = true, clientTLS.Clone()
	for _, tt := range []struct {
		v             urlClient
		scheme, proto string
	}{{ca.newClient(fixture.addr), "http", "HTTP/1.1"}, {ca.newClient(fixture.addr), "https", "HTTP/1.1"}, {h2, "https", "HTTP/2.0"}} {
		if resp := tt.v.requireResponse(tt.scheme+"://a.test/", "web /"); resp.Proto != tt.proto || resp.Header.Get("Saw-Proto") != tt.scheme {
			t.Errorf("%s over %s: got %s, %v", tt.proto, tt.scheme, resp.Proto, resp.Header)
		}
	}
	for _, alpn := range [][]string{nil, {"http/1.0"}} { // The second is what curl --http1.0 offers.
		conn, err := tls.Dial("tcp", fixture.addr, &tls.Config{RootCAs: ca.roots, ServerName: "a.test", NextProtos: alpn, MaxVersion: tls.VersionTLS12})
		if err != nil {
			t.Errorf("ALPN %q: %v", alpn, err)
			continue
		}
		_ = conn.SetDeadline(time.Now().Add(testutil.Timeout))
		_, _ = io.WriteString(conn, "GET /old HTTP/1.0\r\n\r\n")
		if actual, err := io.ReadAll(conn); err != nil || !strings.HasSuffix(string(actual), "web /old") {
			t.Errorf("ALPN %q: %q, %v", alpn, actual, err)
		}
		_ = conn.Close()
	}
	plain, secure := fixture.newGRPCClient(), fixture.newGRPCClient(grpc.WithTransportCredentials(credentials.NewTLS(clientTLS)))
	requireServedBy(t, plain, "rpc")
	requireServedBy(t, secure, "rpc")

	cfg.TLS.Required = true
	fixture.mustReload(cfg)
	newURLClient(t, fixture.addr).requireResponse("http://a.test/", "403 …", "X-Forwarded-Proto: https")
	_, err := plain.UnaryCall(newContext(t), &testpb.SimpleRequest{})
	assertGRPCStatus(t, err, codes.PermissionDenied, "TLS is required")
	requireServedBy(t, secure, "rpc")
}

func TestTLSCertificateIsChosenByName(t *testing.T) {
	t.Parallel()
	ca := newTestCA(t)
	fixture := startGateway(t, newTLSGatewayConfig(t, newServerTLS(ca.issueCertificate("127.0.0.1"), ca.issueCertificate("a.test"), ca.issueCertificate("*.b.test"))))
	client := ca.newClient(fixture.addr)
	for _, host := range []string{"127.0.0.1", "A.test", "www.b.test"} {
		client.requireResponse("https://"+host+"/", "web /")
	}
	if actual, _ := client.get("https://c.test/"); !strings.Contains(actual, "x509") {
		t.Errorf("an unknown name got %q, expected the default certificate", actual)
	}
}

// warningCounter is a slog.Handler that counts the records at LevelWarn.
type warningCounter struct {
	slog.Handler
	count atomic.Int32
}

func (*warningCounter) Enabled(_ context.Context, l slog.Level) bool { return l == slog.LevelWarn }
func (c *warningCounter) Handle(context.Context, slog.Record) error {
	c.count.Add(1)
	return nil
}

func TestTLSCertificateIsReloadedWhenItsFilesChange(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	oldCA, newCA, warnings := newTestCA(t), newTestCA(t), &warningCounter{Handler: slog.DiscardHandler}
	files, renewed := oldCA.issueCertificate("a.test"), newCA.issueCertificate("a.test")
	cfg := newTLSGatewayConfig(t, newServerTLS(files))
	cfg.Logger, cfg.Limits.IdleTimeout = slog.New(warnings), 500*time.Millisecond // IdleTimeout is also the interval at which the files are checked.
	fixture := startGateway(t, cfg)

	before := warnings.count.Load()
	moveFile(t, renewed.Cert, files.Cert)
	testutil.WaitUntil(t, "the certificate without its key is refused", func() bool { return warnings.count.Load() > before })
	isTrustedBy := func(ca *testCA) func() bool {
		return func() bool {
			actual, _ := ca.newClient(fixture.addr).get("https://a.test/")
			return actual == "web /"
		}
	}
	testutil.WaitUntil(t, "the old certificate is still served", isTrustedBy(oldCA))
	moveFile(t, renewed.Key, files.Key)
	testutil.WaitUntil(t, "the new certificate is served", isTrustedBy(newCA))
}

func TestTLSClientCertificates(t *testing.T) {
	t.Parallel()
	ca := newTestCA(t)
	cfg := newTLSGatewayConfig(t, newServerTLS(ca.issueCertificate("a.test")))
	fixture := startGateway(t, cfg)
	anonymous := ca.newClient(fixture.addr)
	if resp := anonymous.requireResponse("https://a.test/", "web /", "X-Forwarded-Client-Cert: forged"); resp.Header["Saw-Cert"] != nil {
		t.Errorf("the backend saw %q", resp.Header["Saw-Cert"])
	}

	cfg.TLS.ClientCA = ca.file
	fixture.mustReload(cfg)
	if actual, _ := anonymous.get("https://a.test/"); actual == "web /" {
		t.Error("a connection from before the reload still needs no certificate")
	}
	anonymous.requireResponse("http://a.test/", "403 …")
	ca.newClient(fixture.addr).requireResponse("https://a.test/", "error: …")
	ca.newClient(fixture.addr, loadKeyPair(newTestCA(t).issueCertificate("untrusted"))...).requireResponse("https://a.test/", "error: …")

	alice := loadKeyPair(ca.issueCertificate("alice"))
	expected := fmt.Sprintf(`[Hash=%x;Subject="CN=alice";URI="spiffe://test/id"]`, sha256.Sum256(alice[0].Leaf.Raw))
	client := ca.newClient(fixture.addr, alice...)
	client.transport.DisableKeepAlives, client.transport.TLSClientConfig.ClientSessionCache = true, tls.NewLRUClientSessionCache(1)
	for _, resumed := range []bool{false, true} {
		resp := client.requireResponse("https://a.test/", "web /", "X-Forwarded-Client-Cert: forged")
		if actual := fmt.Sprint(resp.Header["Saw-Cert"]); actual != expected || resp.TLS.DidResume != resumed {
			t.Errorf("the backend saw %s (resumed: %t), expected %s (%t)", actual, resp.TLS.DidResume, expected, resumed)
		}
	}
}

func TestTLSToBackendsIsVerified(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	ca := newTestCA(t)
	origin := func(name string, auth tls.ClientAuthType) []string {
		return []string{startTestServer(t, newNamedHandler("secure"), &tls.Config{Certificates: loadKeyPair(ca.issueCertificate(name)), ClientAuth: auth, ClientCAs: ca.roots})}
	}
	byIP, byName, mutual := origin("127.0.0.1", tls.NoClientCert), origin("b.test", tls.NoClientCert), origin("127.0.0.1", tls.RequireAndVerifyClientCert)
	for _, tt := range []struct {
		name     string
		backends []string
		tls      gateway.BackendTLS
		expected string
	}{
		{"address", byIP, gateway.BackendTLS{CA: ca.file}, "secure /"},
		{"server name", byName, gateway.BackendTLS{CA: ca.file, ServerName: " b.test"}, "secure /"},
		{"wrong name", byName, gateway.BackendTLS{CA: ca.file}, "503 …"},
		{"wrong CA", byIP, gateway.BackendTLS{CA: newTestCA(t).file}, "503 …"},
		{"system roots", byIP, gateway.BackendTLS{}, "503 …"},
		{"mutual", mutual, gateway.BackendTLS{CA: ca.file, Certificate: ca.issueCertificate("gateway")}, "secure /"},
		{"no certificate", mutual, gateway.BackendTLS{CA: ca.file}, "50…"},
		{"plain backend", startNamedServices(t, "a")["a"].Backends, gateway.BackendTLS{CA: ca.file}, "503 …"},
	} {
		for _, protocol := range []string{"http", "h2c"} {
			t.Run(tt.name+" "+protocol, func(t *testing.T) {
				fixture := startGateway(t, gateway.Config{
					Routes:   []gateway.Route{{Service: "web"}},
					Services: map[string]gateway.Service{"web": {Protocol: protocol, Backends: tt.backends, TLS: &tt.tls}},
				})
				newURLClient(t, fixture.addr).requireResponse("http://a.test/", tt.expected)
			})
		}
	}
}

func TestTLSToRegisteredInstancesChecksTheServiceName(t *testing.T) {
	t.Parallel()
	ca := newTestCA(t)
	var log jsonLogRecorder
	fixture := startGateway(t, gateway.Config{AccessLog: &log, Services: map[string]gateway.Service{
		"test": {TLS: &gateway.BackendTLS{CA: ca.file, Certificate: ca.issueCertificate("gateway")}},
	}})
	register := func(name string) {
		addr, _ := startGRPCBackend(t, newNamedService(name), grpc.Creds(credentials.NewTLS(&tls.Config{
			Certificates: loadKeyPair(ca.issueCertificate(name)), ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: ca.roots,
		})))
		fixture.register(registry.Instance{Service: "test", Address: addr, Routes: []string{testRoute}})
	}
	register("127.0.0.1")
	client := fixture.newGRPCClient()
	_, err := client.UnaryCall(newContext(t), &testpb.SimpleRequest{})
	assertGRPCStatus(t, err, codes.Unavailable, "usher: service unavailable")
	log.waitForLine(t, "certificate")
	register("test")
	requireServedBy(t, client, "test")
}
