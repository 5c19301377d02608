package h2

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/usherlb/usher/gateway/internal/stream"
	"github.com/usherlb/usher/internal/testutil"
)

// resultHandler receives the result of a response: nil if it was complete.
type resultHandler chan error

func (e resultHandler) OnHeaders(_ *stream.Headers, end bool) { e.OnData(nil, end) }
func (e resultHandler) OnTrailers([]stream.HeaderField)       { e <- nil }
func (e resultHandler) OnDataSent(int)                        {}
func (e resultHandler) OnReset(a stream.ResetReason)          { e <- fmt.Errorf("aborted: %+v", a) }

func (e resultHandler) OnData(_ []byte, end bool) {
	if end {
		e <- nil
	}
}

func receiveWithTimeout[T any](t *testing.T, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(testutil.Timeout):
		t.Fatal("timed out waiting for a channel receive")
	}
	return v
}

func TestConnectionsRotateBeforeStreamIDsAreExhausted(t *testing.T) {
	const connCount, streamsPerConn = 4, 5
	closed, release := make(chan struct{}, connCount*streamsPerConn), make(chan struct{})
	upstream := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/hold" {
			select {
			case <-release:
			case <-r.Context().Done():
			}
		}
	}))
	upstream.Config.Protocols = new(http.Protocols)
	upstream.Config.Protocols.SetUnencryptedHTTP2(true)
	upstream.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateClosed {
			closed <- struct{}{}
		}
	}
	upstream.Start()
	t.Cleanup(upstream.Close)
	transport := NewTransport(newConnManager(t), func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", upstream.Listener.Addr().String())
	})
	transport.lastID = 2*streamsPerConn - 1

	var opened uint32
	get := func(path string) resultHandler {
		end := make(resultHandler, 1)
		s := testutil.Must(transport.Open(0, &stream.Headers{Method: "GET", Scheme: "http", Authority: "a", Path: path}, true, end))
		if id, expected := s.(*codecStream).id, 1+2*(opened%streamsPerConn); id != expected {
			t.Fatalf("request %d has stream %d, expected %d", opened, id, expected)
		}
		opened++
		return end
	}
	blockedResult := get("/hold")
	for opened < connCount*streamsPerConn {
		testutil.RequireNoError(t, receiveWithTimeout(t, get("/")))
	}
	close(release)
	if err := receiveWithTimeout(t, blockedResult); err != nil {
		t.Errorf("the request on the connection that exhausted its stream ids failed: %v", err)
	}
	for range connCount {
		receiveWithTimeout(t, closed)
	}
}
