package gateway_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
)

const (
	plainGET    = "GET / HTTP/1.1\r\nHost: a\r\n\r\n"
	plainOK     = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
	postPrefix  = "POST / HTTP/1.1\r\nHost: a\r\n"
	chunkedPOST = postPrefix + "Transfer-Encoding: chunked\r\n\r\n"
)

func TestHTTP1HeadersKeepOrderAndCase(t *testing.T) {
	t.Parallel()
	const forwardedHeaders = "X-Forwarded-For: 10.1.1.1\r\nx-forwarded-proto: https\r\nX_Forwarded_Host: b\r\nForwarded: for=b\r\n"
	const hopHeaders = "Connection: keep-alive, X-Hop\r\nX-Hop: 1\r\nKeep-Alive: timeout=5\r\nProxy-Connection: x\r\nUpgrade: x\r\n"
	const endToEndHeaders = "zeta: 1\r\nALPHA: 2\r\nZeta: 3\r\nEmpty: \r\nCookie: a=1\r\ncookie: b=2\r\nx-REQUEST-id: 7\r\n"
	for trusted, expected := range map[string]string{
		"10.0.0.0/8": "X-Forwarded-For: 127.0.0.1\r\nX-Forwarded-Proto: http\r\nX-Forwarded-Host: a\r\n",
		"127.0.0.1": "x-forwarded-proto: https\r\nForwarded: for=b\r\n" +
			"X-Forwarded-For: 10.1.1.1, 127.0.0.1\r\nX-Forwarded-Host: a\r\n",
	} {
		fixture, headerBlocks := startGateway(t, gateway.Config{TrustedProxies: []string{trusted}}), make(chan string, 1)
		fixture.addRawHTTPBackend(func(c rawConn, headers string) bool {
			headerBlocks <- headers
			c.send("HTTP/1.1 299 Quite Fine\r\n" + hopHeaders + endToEndHeaders + "content-LENGTH: 0\r\n\r\n")
			return true
		})
		c := dialRawHTTP(t, fixture.addr)
		c.send("pAtCh /a%2fb?c HTTP/1.1\r\nHost: a\r\n" + hopHeaders + endToEndHeaders + "Proxy-Authorization: x\r\nTE: gzip\r\n" + forwardedHeaders + "\r\n")
		assertText(t, c.readHeaders(), "HTTP/1.1 299 Quite Fine\r\n"+endToEndHeaders+"content-LENGTH: 0\r\n\r\n")
		assertText(t, waitForValue(t, "the request arrives", headerBlocks), "pAtCh /a%2fb?c HTTP/1.1\r\nHost: a\r\n"+endToEndHeaders+expected+"\r\n")
	}
}

func TestHTTP1ForbiddenTrailersAreRemoved(t *testing.T) {
	t.Parallel()
	fixture := startGateway(t, gateway.Config{})
	fixture.addRawHTTPBackend(func(c rawConn, _ string) bool {
		body := c.readHeaders()
		c.send(fmt.Sprintf("HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s", len(body), body))
		return true
	})
	c := dialRawHTTP(t, fixture.addr)
	c.send(chunkedPOST + "1;ext=1\r\na\r\n0\r\nX-Forwarded-For: 10.1.1.1\r\nContent-Length: 9\r\nX-Sum: 1\r\n\r\n")
	assertText(t, c.readResponse(), "200 1\r\na\r\n0\r\nX-Sum: 1\r\n\r\n")
}

func TestHTTP1KeepAliveAndPipelining(t *testing.T) {
	t.Parallel()
	for _, upstream := range []string{protocolHTTP11, protocolH2C} {
		fixture := startGateway(t, gateway.Config{})
		fixture.addHTTPBackend(upstream, echoBody)
		c := dialRawHTTP(t, fixture.addr)
		const round = postPrefix + "Content-Length: 1\r\n\r\na\r\n" + chunkedPOST + "1\r\nb\r\n0\r\n\r\n" +
			"GET /.. HTTP/1.1\r\nHost: a\r\n\r\n" + "GET http://b?c HTTP/1.1\r\nHost: a\r\n\r\n" +
			"POST / HTTP/1.0\r\nConnection: Keep-Alive\r\nContent-Length: 1\r\n\r\nc"
		c.send(strings.Repeat(round, 20))
		for range 20 {
			for _, expected := range []string{"200 a", "200 b", "400 ", "200 ", "200 c"} {
				assertPrefix(t, c.readResponse(), expected)
			}
		}
		c.send(postPrefix + strings.Repeat("TE: trailers\r\n", 2000) + "Connection: close\r\n\r\n" + plainGET)
		assertText(t, c.readResponse(), "200 ")
		if !c.isAtEOF() {
			t.Error("the connection outlived Connection: close")
		}
		c = dialRawHTTP(t, fixture.addr)
		c.send("GET / HTTP/1.0\r\n\r\n") // shorter than HTTP/2's preface
		assertText(t, c.readResponse(), "200 ")
		if !c.isAtEOF() {
			t.Error("an HTTP/1.0 connection stayed open without Connection: keep-alive")
		}
	}
}

func TestHTTP1ResponseIsSentAfterHalfClose(t *testing.T) {
	t.Parallel()
	fixture := startGateway(t, gateway.Config{})
	for range 20 {
		c := dialRawHTTP(t, fixture.addr)
		c.send(plainGET)
		_ = c.CloseWrite()
		assertPrefix(t, c.readResponse(), "404 ")
	}
}

func TestHTTP1AmbiguousRequestsAreRefused(t *testing.T) {
	t.Parallel()
	fixture := startGateway(t, gateway.Config{})
	var served atomic.Int64
	fixture.addHTTPBackend(protocolHTTP11, func(_ http.ResponseWriter, r *http.Request) {
		if _, err := io.ReadAll(r.Body); err == nil {
			served.Add(1)
		}
	})
	expectedStatuses := map[string]string{
		"GET / HTTP/1.1\r\n\r\n":                                         "400",
		"GET / HTTP/1.1\nHost: a\n\n":                                    "400",
		"GET  / HTTP/1.1\r\nHost: a\r\n\r\n":                             "400",
		"GET /\rx HTTP/1.1\r\nHost: a\r\n\r\n":                           "400",
		"GET http://u@b/ HTTP/1.1\r\nHost: a\r\n\r\n":                    "400",
		"GET http:///x HTTP/1.1\r\nHost: a\r\n\r\n":                      "400",
		"POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n": "400",
		"GET / HTTP/3.0\r\nHost: a\r\n\r\n":                              "505",
		"CONNECT a:1 HTTP/1.1\r\nHost: a:1\r\n\r\n":                      "501",
		postPrefix + "X: " + strings.Repeat("x", 90<<10) + "\r\n\r\n":    "431",
		postPrefix + strings.Repeat("X: x\r\n", 3000) + "\r\n":           "431",
	}
	for _, fields := range []string{
		"Content-Length: 5\r\nTransfer-Encoding: chunked", "Transfer-Encoding: chunked\r\nContent-Length: 5",
		"Content-Length: 5\r\nContent-Length: 6", "Content-Length: 5, 5", "Content-Length: +5", "Content-Length: -1",
		"Content-Length: 0x5", "Content-Length:", "Content-Length: 18446744073709551621", "Content-Length : 5",
		"Transfer-Encoding: xchunked", "Transfer-Encoding: gzip, chunked", "Transfer-Encoding: identity",
		"Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked", "Transfer-Encoding:\r\n chunked", "Transfer-Encoding: \vchunked",
		"Transfer-Encoding: chun\u212aed", " Transfer-Encoding: chunked", "X: a\nTransfer-Encoding: chunked",
		"X: a\rTransfer-Encoding: chunked", "X: \x00", ": x", "Host: b",
	} {
		expectedStatuses[postPrefix+fields+"\r\n\r\n0\r\n\r\n"] = "400"
	}
	for _, chunk := range []string{
		"1\na\r\n", "1\r\na\n", "1\r\nab\r\n", "0x1\r\na\r\n", "+1\r\na\r\n", " 1\r\na\r\n", "1 \r\na\r\n", "\r\n",
		"1;x\ny\r\na\r\n", "1;x\ry\r\na\r\n", "10000000000000001\r\na\r\n", "0\r\nGET / HTTP/1.1\r\n",
	} {
		expectedStatuses[chunkedPOST+chunk+"0\r\n\r\n"] = "400"
	}
	for request, status := range expectedStatuses {
		c := dialRawHTTP(t, fixture.addr)
		c.send(request + plainGET)
		if actual := c.readResponse(); !strings.HasPrefix(actual, status) || !c.isAtEOF() {
			t.Errorf("%.100q: got %q, expected %s and EOF", request, actual, status)
		}
	}
	if n := served.Load(); n > 0 {
		t.Errorf("the backend served %d requests", n)
	}
}

func TestHTTP1BackendFraming(t *testing.T) {
	t.Parallel()
	const ok = "HTTP/1.1 200 OK\r\n"
	cases := [][2]string{
		{"HTTP/1.0 200 OK\r\n\r\nto the end", "200 to the end"},
		{"HTTP/1.1 200\r\nConnection: close\r\nContent-Length: 1\r\nContent-Length: 1\r\n\r\na", "200 a"},
		{plainOK + "HTTP/1.1 500 Unsolicited\r\n\r\n", "200 ok"},
		{ok + "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", "502 "},
		{ok + "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", "502 "},
		{ok + "X: a\r\n b\r\n\r\n", "200 "},
		{"HTTP/1.1 20 OK\r\n\r\n", "502 "},
		{ok + "Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n", "error"},
		{ok + "Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n", "error"},
		{ok + "Transfer-Encoding: chunked\r\n\r\n1\r\nab\r\n0\r\n\r\n", "error"},
	}
	for _, tc := range cases {
		fixture := startGateway(t, gateway.Config{})
		var runs atomic.Int64
		fixture.addRawHTTPBackend(func(c rawConn, _ string) bool {
			runs.Add(1)
			c.send(tc[0])
			return false
		})
		for _, downstream := range []string{protocolHTTP10, protocolHTTP11, protocolH2C} {
			actual := newHTTPClient(t, downstream, fixture.addr).fetch("GET", "/", "")
			runCount := runs.Swap(0)
			if !strings.HasPrefix(actual, tc[1]) || runCount != 1 {
				t.Errorf("%q to %s: got %q, expected %q from one run", tc[0], downstream, actual, tc[1])
			}
		}
	}
}

func TestHTTP1UpgradeIsATunnelThatOutlivesRouteChanges(t *testing.T) {
	t.Parallel()
	const upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
	fixture, ended := startGateway(t, gateway.Config{}), make(chan struct{})
	fixture.addRawHTTPBackend(func(c rawConn, headers string) bool {
		if !strings.HasSuffix(headers, upgrade) || strings.HasPrefix(headers, "GET /declined") {
			c.send(plainOK)
			return true
		}
		c.send("HTTP/1.1 101 Switching Protocols\r\nSec-WebSocket-Accept: x\r\n" + upgrade + "hello")
		_, _ = io.Copy(c, c.reader)
		close(ended)
		return false
	})
	c := dialRawHTTP(t, fixture.addr)
	c.send("GET /declined HTTP/1.1\r\nHost: a\r\n" + upgrade)
	assertText(t, c.readResponse(), "200 ok")
	c.send("GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n")
	assertText(t, c.readResponse(), "200 ok")
	c.send("GET / HTTP/1.1\r\nHost: a\r\n" + upgrade + "\r\nearly")
	assertText(t, c.readHeaders(), "HTTP/1.1 101 Switching Protocols\r\nSec-WebSocket-Accept: x\r\n"+upgrade)
	assertText(t, readText(c.reader, 12), "hello\r\nearly")

	other := startHTTPBackend(t, nil, echoBody)
	fixture.deregister(fixture.register(registry.Instance{Service: "other", Address: other, Protocol: protocolHTTP11, Routes: []string{"/other"}}), "other", other)
	testutil.RequireNoError(t, fixture.gw.Reload(gateway.Config{Routes: []gateway.Route{{Prefix: "/", Service: "other"}}}))
	bulk := string(newPayload(4 << 20).Body)
	go c.send(bulk)
	assertText(t, readText(c.reader, len(bulk)), bulk)
	_ = c.Close()
	waitForValue(t, "the backend's side ends", ended)
}

func TestHTTP1Drain(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	fixture, arrived, release := startGateway(t, gateway.Config{}), make(chan struct{}), make(chan struct{})
	fixture.addHTTPBackend(protocolHTTP11, func(_ http.ResponseWriter, r *http.Request) {
		if r.Method == "POST" {
			close(arrived)
			<-release
		}
	})
	idle, busy := dialRawHTTP(t, fixture.addr), dialRawHTTP(t, fixture.addr)
	idle.send(plainGET)
	assertText(t, idle.readResponse(), "200 ")
	busy.send(postPrefix + "\r\n")
	waitForValue(t, "the request arrives", arrived)
	go func() { _ = fixture.stop() }()
	if !idle.isAtEOF() {
		t.Error("the idle connection was not closed")
	}
	close(release)
	if headers := busy.readHeaders(); !strings.HasPrefix(headers, "HTTP/1.1 200") || !strings.Contains(headers, "Connection: close") || !busy.isAtEOF() {
		t.Errorf("the last response was %q", headers)
	}
}
