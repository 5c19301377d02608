package gateway_test

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
)

func formatGET(path string, fields ...hpack.HeaderField) string {
	var b strings.Builder
	for _, f := range fields {
		fmt.Fprintf(&b, "%s: %s\r\n", f.Name, f.Value)
	}
	return "GET " + path + " HTTP/1.1\r\nHost: a\r\n" + b.String() + "\r\n"
}

// requireStatusOnBothProtocols sends one request over HTTP/2 and one over HTTP/1.1, and checks the status of each.
func (f *gatewayFixture) requireStatusOnBothProtocols(status string, fields ...hpack.HeaderField) {
	f.t.Helper()
	h2Client := dialFrames(f.t, f.addr)
	defer h2Client.conn.Close()
	h2Client.requireOutcome(h2Client.sendGET("/", fields...), status)
	conn := dialAndSend(f.t, f.addr, formatGET("/", fields...))
	defer conn.Close()
	if line, err := bufio.NewReader(conn).ReadString('\n'); !strings.HasPrefix(line, "HTTP/1.1 "+status) {
		f.t.Fatalf("got %q (%v), expected %s", line, err, status)
	}
}

func assertClosedByPeer(t *testing.T, conn net.Conn) {
	t.Helper()
	if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("the connection stayed open")
	}
}

func TestLimitOnConnections(t *testing.T) {
	t.Parallel()
	fixture := startGatewayWithLimits(t, gateway.Limits{Connections: 2, HeadTimeout: time.Hour})
	silent, h2Client := dialAndSend(t, fixture.addr, ""), dialFrames(t, fixture.addr)
	h2Client.requireOutcome(h2Client.sendGET("/"), "200")
	for _, initialBytes := range []string{"", http2.ClientPreface, formatGET("/")} {
		if n, err := dialAndSend(t, fixture.addr, initialBytes).Read(make([]byte, 1)); n > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("a third connection that sent %q read %d bytes (%v)", initialBytes, n, err)
		}
	}
	_, _ = silent.Close(), h2Client.conn.Close()
	testutil.WaitUntil(t, "no connection is open", func() bool { return fixture.gw.Stats().Connections == 0 })
	fixture.requireStatusOnBothProtocols("200")
}

func TestLimitOnRequests(t *testing.T) {
	t.Parallel()
	fixture := startGatewayWithLimits(t, gateway.Limits{Requests: 2})
	h2Client, plain := dialFrames(t, fixture.addr), dialAndSend(t, fixture.addr, formatGET("/hold"))
	h2Client.sendGET("/hold")
	testutil.WaitUntil(t, "both are in flight", func() bool { return fixture.gw.Stats().InFlight == 2 })
	fixture.requireStatusOnBothProtocols("503")
	_, _ = plain.Close(), h2Client.conn.Close()
	testutil.WaitUntil(t, "no request is in flight", func() bool { return fixture.gw.Stats().InFlight == 0 })
	fixture.requireStatusOnBothProtocols("200")
}

func TestLimitOnStreams(t *testing.T) {
	t.Parallel()
	h2Client := dialFrames(t, startGatewayWithLimits(t, gateway.Limits{Streams: 2}).addr)
	h2Client.sendGET("/hold")
	second := h2Client.sendGET("/hold")
	h2Client.requireOutcome(h2Client.sendGET("/"), "REFUSED_STREAM")
	_ = h2Client.WriteRSTStream(second, http2.ErrCodeCancel)
	h2Client.requireOutcome(h2Client.sendGET("/"), "200")
}

func TestLimitOnHeaders(t *testing.T) {
	t.Parallel()
	fixture := startGatewayWithLimits(t, gateway.Limits{})
	newField := func(n int) hpack.HeaderField { return hpack.HeaderField{Name: "x", Value: strings.Repeat("X", n)} }
	fixture.requireStatusOnBothProtocols("200", newField(71<<10))
	fixture.requireStatusOnBothProtocols("431", newField(100<<10))
	fixture.requireStatusOnBothProtocols("200", slices.Repeat([]hpack.HeaderField{newField(1)}, 2000)...)
	fixture.requireStatusOnBothProtocols("431", slices.Repeat([]hpack.HeaderField{newField(1)}, 2049)...)

	h2Client := dialFrames(t, fixture.addr)
	h2Client.requireOutcome(h2Client.sendGET("/", newField(72<<10)), "431")
	h2Client.requireOutcome(h2Client.sendGET("/"), "200")
	h2Client.requireOutcome(h2Client.sendGET("/", newField(300<<10)), "GOAWAY ENHANCE_YOUR_CALM")
}

func TestHeadTimeoutClosesSlowClients(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	fixture := startGatewayForH2C(t, startH2CBackend(t, nil), gateway.Config{TLS: newHTTPTestTLS(t), Limits: gateway.Limits{HeadTimeout: 200 * time.Millisecond}})
	const prefaceAndSettings = http2.ClientPreface + "\x00\x00\x00\x04\x00\x00\x00\x00\x00"
	var clients sync.WaitGroup
	for _, c := range []struct{ initial, repeated string }{
		{"", ""},
		{http2.ClientPreface[:9], ""},
		{http2.ClientPreface, ""},
		{"\x16\x03\x01\x3f\x00", "\x01"},
		{"GET / HTTP/1.1\r\nX: ", "x"},
		{formatGET("/.") + "GET / HTTP/1.1\r\nX: ", "x"},
		{prefaceAndSettings + "\x00\x3f\x00\x01\x05\x00\x00\x00\x01", "\x82"},
		{prefaceAndSettings + "\x00\x00\x01\x01\x01\x00\x00\x00\x01\x82", "\x00\x00\x00\x09\x00\x00\x00\x00\x01"},
	} {
		conn := dialAndSend(t, fixture.addr, c.initial)
		clients.Go(func() {
			assertClosedByPeer(t, conn)
			_ = conn.Close()
		})
		clients.Go(func() {
			for err := error(nil); err == nil; time.Sleep(20 * time.Millisecond) {
				_, err = io.WriteString(conn, c.repeated)
			}
		})
	}
	clients.Wait()
}

func TestDrainTimeoutDoesNotLimitHandshakes(t *testing.T) {
	t.Parallel()
	fixture := startGatewayForH2C(t, startH2CBackend(t, nil), gateway.Config{TLS: newHTTPTestTLS(t), Limits: gateway.Limits{DrainTimeout: time.Microsecond}})
	delayVerification := func(tls.ConnectionState) error {
		time.Sleep(50 * time.Millisecond)
		return nil
	}
	conn := tls.Client(dialAndSend(t, fixture.addr, ""), &tls.Config{InsecureSkipVerify: true, VerifyConnection: delayVerification})
	_, _ = io.WriteString(conn, formatGET("/."))
	if _, err := http.ReadResponse(bufio.NewReader(conn), nil); err != nil {
		t.Error(err)
	}
}

func TestIdleClientsAreClosedAndBusyOnesAreNot(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	fixture := startGatewayWithLimits(t, gateway.Limits{IdleTimeout: 300 * time.Millisecond})
	dialFrames(t, fixture.addr).sendGET("/hold")
	dialAndSend(t, fixture.addr, formatGET("/hold"))
	h2Client, plain := dialFrames(t, fixture.addr), dialAndSend(t, fixture.addr, formatGET("/"))
	if res := testutil.Must(http.ReadResponse(bufio.NewReader(plain), nil)); res.StatusCode != 200 || res.Close {
		t.Fatalf("response = %v, expected 200 with keep-alive", res)
	}
	h2Client.requireOutcome(0, "GOAWAY NO_ERROR")
	assertClosedByPeer(t, h2Client.conn)
	assertClosedByPeer(t, plain)
	if n := fixture.gw.Stats().InFlight; n != 2 {
		t.Errorf("%d requests are in flight, expected 2", n)
	}
}
