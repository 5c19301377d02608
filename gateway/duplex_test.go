package gateway_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
)

const (
	upgradeHeaders  = "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
	upgradeRequest  = "GET / HTTP/1.1\r\nHost: a\r\n" + upgradeHeaders
	upgradeResponse = "HTTP/1.1 101 Switching Protocols\r\n" + upgradeHeaders
)

func TestUploadContinuesAfterResponseThatClosesTheConnection(t *testing.T) {
	t.Parallel()
	const size = 8 << 20
	for _, response := range []string{
		"HTTP/1.1 202 Accepted\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok",
		"HTTP/1.0 202 Accepted\r\n\r\nok",
	} {
		fixture, byteCounts := startGateway(t, gateway.Config{}), make(chan int64, 1)
		fixture.addRawHTTPBackend(func(c rawConn, _ string) bool {
			c.send(response)
			_ = c.CloseWrite()
			byteCount, _ := io.CopyN(io.Discard, c.reader, size)
			byteCounts <- byteCount
			return false
		})
		for _, version := range []string{"1.0", "1.1"} {
			conn := dialRawHTTP(t, fixture.addr)
			conn.send(fmt.Sprintf("POST / HTTP/%s\r\nHost: a\r\nContent-Length: %d\r\n\r\n", version, size))
			assertText(t, conn.readResponse(), "202 ok")
			conn.send(strings.Repeat("x", size))
			_ = conn.Close()
			if byteCount := waitForValue(t, "the upload ends", byteCounts); byteCount != size {
				t.Errorf("HTTP/%s client, response %q: the backend read %d of %d bytes", version, response, byteCount, size)
			}
		}
	}
}

func TestClientConnectionSurvivesAnUploadThatTheBackendStops(t *testing.T) {
	t.Parallel()
	const size = 4 << 20
	fixture := startGateway(t, gateway.Config{})
	fixture.addRawHTTPBackend(func(c rawConn, _ string) bool {
		c.send(plainOK)
		return false
	})
	conn := dialRawHTTP(t, fixture.addr)
	conn.send(fmt.Sprintf("%sContent-Length: %d\r\n\r\n", postPrefix, size))
	assertText(t, conn.readResponse(), "200 ok")
	conn.send(strings.Repeat("x", size) + plainGET)
	assertText(t, conn.readResponse(), "200 ok")
	testutil.WaitUntil(t, "no request is in flight", func() bool { return fixture.gw.Stats().InFlight == 0 })
	_ = conn.Close()
}

func TestRouteTimeoutEndsAnUploadAfterItsResponse(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	fixture := startGateway(t, gateway.Config{Routes: []gateway.Route{{Service: "web", Timeout: time.Second}}})
	fixture.addRawHTTPBackend(func(c rawConn, _ string) bool {
		c.send(plainOK)
		_, _ = io.Copy(io.Discard, c.reader)
		return false
	})
	conn := dialRawHTTP(t, fixture.addr)
	conn.send(chunkedPOST)
	conn.readResponse()
	if !conn.isAtEOF() {
		t.Error("the connection outlived the route's timeout")
	}
	testutil.WaitUntil(t, "no request is in flight", func() bool { return fixture.gw.Stats().InFlight == 0 })
	_ = conn.Close()
}

func TestHalfClosedTunnelStaysOpenInTheOtherDirection(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	const pause = 2500 * time.Millisecond // longer than the linger time of a closing connection
	t.Run("client first", func(t *testing.T) {
		t.Parallel()
		fixture := startGateway(t, gateway.Config{})
		fixture.addRawHTTPBackend(func(c rawConn, _ string) bool {
			c.send(upgradeResponse)
			input, _ := io.ReadAll(c.reader)
			time.Sleep(pause)
			c.send("after " + string(input))
			return false
		})
		conn := dialRawHTTP(t, fixture.addr)
		conn.send(upgradeRequest)
		assertText(t, conn.readHeaders(), upgradeResponse)
		conn.send("input")
		_ = conn.CloseWrite()
		output, _ := io.ReadAll(conn.reader)
		assertText(t, string(output), "after input")
		testutil.WaitUntil(t, "the connection has ended", func() bool { return fixture.gw.Stats().Connections == 0 })
	})
	t.Run("backend first", func(t *testing.T) {
		t.Parallel()
		fixture, inputs := startGateway(t, gateway.Config{}), make(chan []byte, 1)
		fixture.addRawHTTPBackend(func(c rawConn, _ string) bool {
			c.send(upgradeResponse + "output")
			_ = c.CloseWrite()
			input, _ := io.ReadAll(c.reader)
			inputs <- input
			return false
		})
		conn := dialRawHTTP(t, fixture.addr)
		conn.send(upgradeRequest)
		assertText(t, conn.readHeaders(), upgradeResponse)
		output, _ := io.ReadAll(conn.reader)
		time.Sleep(pause)
		conn.send("after " + string(output))
		_ = conn.CloseWrite()
		assertText(t, string(waitForValue(t, "the backend reads EOF", inputs)), "after output")
		testutil.WaitUntil(t, "the connection has ended", func() bool { return fixture.gw.Stats().Connections == 0 })
	})
}

// echoAfterUpgrade accepts an upgrade, and echoes the request's body and then the tunnel's bytes.
func echoAfterUpgrade(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	if r.Header.Get("Upgrade") == "" || r.URL.Path == "/declined" {
		_, _ = w.Write(body)
		return
	}
	conn, buffered, _ := http.NewResponseController(w).Hijack()
	defer conn.Close()
	_, _ = io.WriteString(conn, upgradeResponse+string(body))
	_, _ = io.Copy(conn, buffered)
}

func TestUpgradeReachesAnH2CBackendOverHTTP1(t *testing.T) {
	t.Parallel()
	protocols := newProtocols(protocolH2C)
	protocols.SetHTTP1(true)
	fixture := startGateway(t, gateway.Config{})
	fixture.registerHTTPBackend(protocolH2C, startHTTPBackend(t, protocols, echoAfterUpgrade))
	conn := dialRawHTTP(t, fixture.addr)
	defer conn.Close()
	conn.send(upgradeRequest)
	if headers := conn.readHeaders(); headers != upgradeResponse {
		t.Fatalf("got %q, expected 101", headers)
	}
	conn.send("ping")
	assertText(t, readText(conn.reader, 4), "ping")
}

func TestUpgradeToAnHTTP2OnlyBackendFailsWithoutEjectingIt(t *testing.T) {
	t.Parallel()
	var log jsonLogRecorder
	fixture := startGateway(t, gateway.Config{Logger: log.newLogger()})
	fixture.addHTTPBackend(protocolH2C, echoBody)
	conn := dialRawHTTP(t, fixture.addr)
	defer conn.Close()
	for range 30 {
		conn.send(upgradeRequest)
		if reply := conn.readResponse(); !strings.HasPrefix(reply, "502 ") {
			t.Fatalf("got %q, expected 502", reply)
		}
	}
	log.waitForLine(t, "did not take the upgrade over HTTP/1.1")
	conn.send(plainGET)
	assertText(t, conn.readResponse(), "200 ")
	assertText(t, fixture.getServiceStats("web").Endpoints[0].State, "ready")
}

func TestUpgradeRequestMayHaveABody(t *testing.T) {
	t.Parallel()
	fixture := startGateway(t, gateway.Config{})
	fixture.addHTTPBackend(protocolHTTP11, echoAfterUpgrade)
	conn := dialRawHTTP(t, fixture.addr)
	defer conn.Close()
	conn.send("POST /declined HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n" + upgradeHeaders + "body")
	assertText(t, conn.readResponse(), "200 body")
	conn.send(postPrefix + "Content-Length: 4\r\n" + upgradeHeaders + "body")
	if headers := conn.readHeaders(); headers != upgradeResponse {
		t.Fatalf("got %q, expected 101", headers)
	}
	conn.send("ping")
	assertText(t, readText(conn.reader, 8), "bodyping")
}
