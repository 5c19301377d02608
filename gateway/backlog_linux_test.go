package gateway_test

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
)

// The backend behaves like Python's http.server: one thread, one request per connection and a listen backlog of 5.
func TestBurstDoesNotHangInASmallListenBacklog(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	const requestCount = 200
	listener := listenLoopback(t)
	rawListener := testutil.Must(listener.(*net.TCPListener).SyscallConn())
	testutil.RequireNoError(t, rawListener.Control(func(fd uintptr) { testutil.RequireNoError(t, syscall.Listen(int(fd), 5)) }))
	var serving sync.WaitGroup
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.SetDeadline(time.Now().Add(testutil.Timeout))
			if _, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
				time.Sleep(2 * time.Millisecond)
				_, _ = io.WriteString(conn, "HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n")
			}
			_ = conn.Close()
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		serving.Wait()
	})
	fixture := startGateway(t, newWebConfig(t, gateway.Service{Protocol: protocolHTTP11, Backends: []string{listener.Addr().String()}}))
	results := newHTTPClient(t, protocolH2C, fixture.addr).startRequests(requestCount, "GET", "/", "")
	for range requestCount {
		if response := waitForValue(t, "a response", results); response != "200 " {
			assertPrefix(t, response, "503 ")
		}
	}
}
