package gateway_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
)

// longerThanLinger exceeds the linger time of a closing connection whose peer has acknowledged all data.
const longerThanLinger = 2500 * time.Millisecond

func TestLastResponseReachesSlowReaderThatKeepsSending(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	body := strings.Repeat("x", 512<<10) // It fits in the gateway's send buffer, but not in the client's receive buffer.
	fixture := startGateway(t, gateway.Config{})
	fixture.addRawHTTPBackend(func(c rawConn, _ string) bool {
		c.send(fmt.Sprintf("HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s", len(body), body))
		return true
	})
	c := dialRawHTTP(t, fixture.addr)
	c.send("GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n")
	time.Sleep(longerThanLinger)
	c.send("\r\n")
	assertText(t, c.readResponse(), "200 "+body)
	_ = c.Close()
}

func TestLocalReplyReachesClientThatFinishesItsUploadFirst(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	fixture := startGateway(t, gateway.Config{})
	// Retry, because the gateway correctly closes an upload that a loaded machine delays.
	testutil.WaitUntil(t, "an upload completes", func() bool {
		c := dialRawHTTP(t, fixture.addr)
		defer c.Close()
		c.send(chunkedPOST)
		for began := time.Now(); time.Since(began) < longerThanLinger; time.Sleep(10 * time.Millisecond) {
			if _, err := c.Write([]byte("1\r\na\r\n")); err != nil {
				return false
			}
		}
		return strings.HasPrefix(c.readResponse(), "404 ")
	})
}

func TestClientResetDuringStalledUploadEndsTheRequest(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	fixture, testDone := startGateway(t, gateway.Config{}), make(chan struct{})
	defer close(testDone)
	fixture.addRawHTTPBackend(func(rawConn, string) bool {
		<-testDone
		return false
	})
	c := dialRawHTTP(t, fixture.addr)
	c.send(postPrefix + "Content-Length: 1000000000\r\n\r\n")
	testutil.WaitUntil(t, "the upload stalls", func() bool {
		_ = c.SetWriteDeadline(time.Now().Add(200 * time.Millisecond))
		n, _ := c.Write(make([]byte, 1<<20))
		return n == 0 && fixture.gw.Stats().InFlight == 1
	})
	_ = c.SetLinger(0) // Send RST. A FIN would be queued behind the upload.
	_ = c.Close()
	testutil.WaitUntil(t, "the request has ended", func() bool { return fixture.gw.Stats().InFlight == 0 })
}
