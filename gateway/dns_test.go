package gateway_test

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
)

// dnsServer answers every query for A records with the same addresses.
type dnsServer struct {
	addresses  atomic.Pointer[[]string]
	queryCount atomic.Int64
}

func (d *dnsServer) setAddresses(addresses ...string) { d.addresses.Store(&addresses) }

// startDNSServer replaces net.DefaultResolver, so the test must not be parallel.
func startDNSServer(t *testing.T, addresses ...string) *dnsServer {
	d := new(dnsServer)
	d.setAddresses(addresses...)
	conn := testutil.Must(net.ListenPacket("udp", "127.0.0.1:0"))
	var serving sync.WaitGroup
	serving.Go(func() {
		buffer := make([]byte, 1500)
		for {
			size, client, err := conn.ReadFrom(buffer)
			if err != nil {
				return
			}
			_, _ = conn.WriteTo(d.buildResponse(buffer[:size]), client)
		}
	})
	original := net.DefaultResolver
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return net.DialUDP("udp", nil, conn.LocalAddr().(*net.UDPAddr))
	}}
	t.Cleanup(func() {
		net.DefaultResolver = original
		_ = conn.Close()
		serving.Wait()
	})
	return d
}

func (d *dnsServer) buildResponse(query []byte) []byte {
	var message dnsmessage.Message
	if err := message.Unpack(query); err != nil {
		panic(err)
	}
	message.Response, message.RecursionAvailable = true, true
	addresses, question := *d.addresses.Load(), message.Questions[0]
	for _, address := range addresses {
		if question.Type == dnsmessage.TypeA {
			message.Answers = append(message.Answers, dnsmessage.Resource{
				Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class},
				Body:   &dnsmessage.AResource{A: netip.MustParseAddr(address).As4()},
			})
		}
	}
	d.queryCount.Add(1)
	return testutil.Must(message.Pack())
}

// startServersOnOnePort starts a TLS server at each IP address, which responds with that address.
func startServersOnOnePort(t *testing.T, certificates []tls.Certificate, ips ...string) (port string) {
	port = "0"
	for _, ip := range ips {
		lis, err := net.Listen("tcp", net.JoinHostPort(ip, port))
		if err != nil {
			t.Skipf("cannot listen on %s: %v", ip, err)
		}
		_, port, _ = net.SplitHostPort(lis.Addr().String())
		server := &httptest.Server{Listener: lis, Config: &http.Server{Handler: newNamedHandler(ip)}, EnableHTTP2: true}
		server.TLS = &tls.Config{Certificates: certificates}
		server.StartTLS()
		t.Cleanup(server.Close)
	}
	return port
}

func TestBackendNameFollowsDNS(t *testing.T) {
	testutil.SkipIfShort(t)
	const first, second, third = "127.0.0.1", "127.0.0.2", "127.0.0.3"
	dns, ca := startDNSServer(t, first), newTestCA(t)
	address := "backend.test:" + startServersOnOnePort(t, loadKeyPair(ca.issueCertificate("backend.test")), first, second, third)
	fixture := startGateway(t, gateway.Config{
		Limits: gateway.Limits{IdleTimeout: 500 * time.Millisecond},
		Routes: []gateway.Route{{Prefix: "/static", Service: "static"}},
		Services: map[string]gateway.Service{
			"static":     {Protocol: "h2c", Backends: []string{address}, TLS: &gateway.BackendTLS{CA: ca.file}},
			"registered": {TLS: &gateway.BackendTLS{CA: ca.file, ServerName: "backend.test"}},
		},
	})
	fixture.register(registry.Instance{Service: "registered", Address: address, Protocol: "h2c", Routes: []string{"/registered"}})
	// Both routes get continuous traffic, so that no connection becomes idle.
	waitUntilServedBy := func(staticIP, registeredIPPrefix string) {
		t.Helper()
		testutil.WaitUntil(t, "traffic reaches "+staticIP, func() bool {
			static, registered := sendRawTarget(fixture, "any", "/static"), sendRawTarget(fixture, "any", "/registered")
			if !strings.HasPrefix(static, "200") || !strings.HasPrefix(registered, "200") {
				t.Fatalf("responses: %q, %q", static, registered)
			}
			return strings.HasPrefix(static, "200 "+staticIP) && strings.HasPrefix(registered, "200 "+registeredIPPrefix)
		})
	}
	waitUntilServedBy(first, first)
	queryCount := dns.queryCount.Load()
	testutil.WaitUntil(t, "the name is resolved again", func() bool {
		waitUntilServedBy(first, first)
		return dns.queryCount.Load() >= queryCount+4
	})
	dns.setAddresses(second)
	waitUntilServedBy(second, second)
	dns.setAddresses(second, third)
	waitUntilServedBy(third, "127.")
	waitUntilServedBy(second, "127.")
}
