package gateway_test

import (
	"bufio"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
)

// addRacingBackend registers a backend that closes a connection which has been idle for idleTimeout
// when its next request arrives. That is the worst-case timing of a keep-alive timeout.
func (f *gatewayFixture) addRacingBackend(idleTimeout time.Duration, fields string) {
	var lastResponses sync.Map // by connection
	f.addRawHTTPBackend(func(c rawConn, _ string) bool {
		if last, reused := lastResponses.Load(c.TCPConn); reused && time.Since(last.(time.Time)) >= idleTimeout {
			return false
		}
		lastResponses.Store(c.TCPConn, time.Now())
		c.send("HTTP/1.1 200 OK\r\n" + fields + "Content-Length: 2\r\n\r\nok")
		return true
	})
}

func TestRequestThatCannotBeRetriedAvoidsAnExpiringConnection(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	for _, tc := range []struct {
		name, method, fields string
		retries              *int
	}{
		{name: "POST", method: "POST"},
		{name: "POST with Keep-Alive", method: "POST", fields: "Keep-Alive: max=100, Timeout=1\r\n"},
		{name: "GET without retries", method: "GET", retries: new(0)},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			fixture := startGateway(t, gateway.Config{Routes: []gateway.Route{{Service: "web", Retries: tc.retries}}})
			fixture.addRacingBackend(time.Second, tc.fields)
			client := newHTTPClient(t, protocolHTTP11, fixture.addr)
			assertText(t, client.fetch(tc.method, "/", ""), "200 ok")
			time.Sleep(time.Second)
			assertText(t, client.fetch(tc.method, "/", ""), "200 ok")
		})
	}
}

func TestGETHonorsTheKeepAliveTimeout(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	fixture := startGateway(t, gateway.Config{})
	fixture.addRacingBackend(time.Second, "Keep-Alive: timeout=1\r\n")
	client := newHTTPClient(t, protocolHTTP11, fixture.addr)
	assertText(t, client.fetch("GET", "/", ""), "200 ok")
	time.Sleep(time.Second)
	assertText(t, client.fetch("GET", "/", ""), "200 ok")
	if retryCount := fixture.getServiceStats("web").Retries; retryCount != 0 {
		t.Errorf("got %d retries, expected none", retryCount)
	}
}

func TestObservedIdleCloseShortensReuse(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	fixture := startGateway(t, gateway.Config{})
	fixture.addRawHTTPBackend(func(c rawConn, headers string) bool {
		address := c.RemoteAddr().String()
		c.send(fmt.Sprintf("HTTP/1.1 200 OK\r\nKeep-Alive: timeout=60\r\nContent-Length: %d\r\n\r\n%s", len(address), address))
		return !strings.HasPrefix(headers, "GET /close")
	})
	client := newHTTPClient(t, protocolHTTP11, fixture.addr)
	reusesAfterPause := func() bool {
		first := client.fetch("POST", "/", "")
		time.Sleep(300 * time.Millisecond)
		return client.fetch("POST", "/", "") == first
	}
	testutil.WaitUntil(t, "the stated timeout allows reuse", reusesAfterPause)
	client.fetch("GET", "/close", "")
	time.Sleep(100 * time.Millisecond)
	for range 3 {
		if reusesAfterPause() {
			t.Fatal("a POST reused a connection that was idle for longer than the backend's observed idle timeout")
		}
	}
}

// serveOneConnectionAtATime responds to each request after delay, and accepts a connection only after the previous one has closed.
func serveOneConnectionAtATime(listener net.Listener, delay time.Duration) {
	for nc, err := listener.Accept(); err == nil; nc, err = listener.Accept() {
		conn := rawConn{nc.(*net.TCPConn), bufio.NewReader(nc)}
		for conn.readHeaders() != "" {
			time.Sleep(delay)
			conn.send(plainOK)
		}
		_ = nc.Close()
	}
}

func TestSingleThreadedBackendIsNotBlockedByAnIdleConnection(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	fixture, listener := startGateway(t, gateway.Config{}), listenLoopback(t)
	go serveOneConnectionAtATime(listener, 20*time.Millisecond)
	fixture.registerHTTPBackend(protocolHTTP11, listener.Addr().String())
	const clientCount = 5
	// Each wait for an idle connection's timeout would take over 2.5 s.
	assertPrompt := func(name string, run func(call func())) {
		start := time.Now()
		run(func() { assertText(t, newHTTPClient(t, protocolHTTP10, fixture.addr).fetch("POST", "/", ""), "200 ok") })
		if elapsed := time.Since(start); elapsed > 7*time.Second {
			t.Errorf("%d %s clients took %v", clientCount, name, elapsed)
		}
	}
	assertPrompt("sequential", func(call func()) {
		for range clientCount {
			call()
		}
	})
	assertPrompt("pausing", func(call func()) {
		for range clientCount {
			time.Sleep(300 * time.Millisecond)
			call()
		}
	})
	assertPrompt("concurrent", func(call func()) {
		var calls sync.WaitGroup
		for range clientCount {
			calls.Go(call)
		}
		calls.Wait()
	})
}
