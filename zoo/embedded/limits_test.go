package embedded_test

import (
	"fmt"
	"math"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/embedded"
	"github.com/usherlb/usher/zoo/internal/wire"
)

func TestConnectionLimit(t *testing.T) {
	t.Parallel()
	addr, _ := startEmbeddedServer(t, embedded.Config{MaxConnections: 1})
	admitted := func() bool {
		c := dialRawClient(t, addr)
		_, _ = c.Write(wire.ConnectRequest(0, wire.Session{}).Frame()) // A rejection makes the read fail.
		return getSecondResult(wire.ReadFrame(c, 100)) == nil
	}
	first := newSession(t, addr, clientTimeout)
	testutil.AssertEqual(t, "a second client is admitted", admitted(), false)
	testutil.AssertEqual(t, "the first is served", first.call(wire.OpPing, nil), 0)
	first.Close()
	testutil.WaitUntil(t, "a connection slot is free", admitted)
}

func TestClientThatStopsReadingIsPausedThenExpired(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	addr, _ := startEmbeddedServer(t, embedded.Config{})
	c, stalled := connectClient(t, addr), newSession(t, addr, time.Second)
	testutil.Must(c.Create("/big", make([]byte, 1_000_000), 0, openToAllACL))
	stalled.call(wire.OpCreate, encodeCreate("/stalled", 1))
	for range 200 {
		testutil.RequireNoError(t, stalled.send(wire.OpGetData, encodeWatchRead("/big")))
	}
	testutil.RequireNoError(t, stalled.send(wire.OpCreate, encodeCreate("/behind", 0)))
	testutil.WaitUntil(t, "its session expires", func() bool { return getStat(c, "/stalled") == nil })
	testutil.AssertEqual(t, "the request behind 200 MB of unread replies", getStat(c, "/behind"), nil)
}

func TestPipelinedReadsPastTheOutputBound(t *testing.T) {
	t.Parallel()
	addr, _ := startEmbeddedServer(t, embedded.Config{})
	testutil.Must(connectClient(t, addr).Create("/big", make([]byte, 1_000_000), 0, openToAllACL))
	c := newSession(t, addr, clientTimeout)
	for range 50 {
		testutil.RequireNoError(t, c.send(wire.OpGetData, encodeWatchRead("/big")))
	}
	for range 50 {
		_, body, err := c.readReply()
		testutil.AssertEqual(t, "bytes", len(testutil.Must(body, err).Buffer()), 1_000_000)
	}
}

func TestUnreadEventsAndWatchesAreBounded(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	addr, _ := startEmbeddedServer(t, embedded.Config{})
	path := func(i int) string { return fmt.Sprint("/", i, strings.Repeat("x", 1_000_000)) }
	watcher, writer := newSession(t, addr, time.Minute), newSession(t, addr, time.Minute)
	for i := range 64 {
		watcher.call(wire.OpExists, encodeWatchRead(path(i)))
	}
	for i := range 64 {
		testutil.AssertEqual(t, "create", writer.call(wire.OpCreate, encodeCreate(path(i), 0)), 0)
	}
	watcher.requireClosed(t)

	watchingClient, watches := newSession(t, addr, time.Minute), 0
	for watches < 100 {
		err := watchingClient.send(wire.OpExists, encodeWatchRead(path(watches)))
		if err == nil {
			err = getThirdResult(watchingClient.readReply())
		}
		if err != nil {
			break
		}
		watches++
	}
	testutil.AssertEqual(t, "watches of 1 MB before the close", watches, 67)
}

func TestMalformedInputEndsOnlyItsConnection(t *testing.T) {
	t.Parallel()
	addr, _ := startEmbeddedServer(t, embedded.Config{})
	c, browser := newSession(t, addr, clientTimeout), dialRawClient(t, addr)
	testutil.Must(fmt.Fprint(browser, "GET / HTTP/1.1\r\n\r\n"))
	browser.requireClosed(t)
	testutil.RequireNoError(t, c.send(wire.OpCreate, wire.Record{}.Text("/n").Int32(1<<30)))
	c.requireClosed(t)
	testutil.AssertEqual(t, "ping in the same session", resumeSession(t, addr, c.session).call(wire.OpPing, nil), 0)
}

func TestSessionTimeoutIsClamped(t *testing.T) {
	t.Parallel()
	addr, _ := startEmbeddedServer(t, embedded.Config{})
	testutil.AssertEqual(t, "minimum", newSession(t, addr, -time.Second).session.TimeoutMillis, 400)
	testutil.AssertEqual(t, "maximum", newSession(t, addr, time.Hour).session.TimeoutMillis, 60_000)
}

func TestClientWithHigherZxidGetsSessionExpired(t *testing.T) {
	t.Parallel()
	addr, _ := startEmbeddedServer(t, embedded.Config{})
	session, c := newSession(t, addr, clientTimeout).session, dialRawClient(t, addr)
	testutil.Must(c.Write(wire.ConnectRequest(math.MaxInt64, session).Frame()))
	testutil.AssertEqual(t, "session", testutil.Must(wire.ParseConnectResponse(testutil.Must(wire.ReadFrame(c, 100)))).ID, 0)
}

func TestServeReportsAClosedListenerOrServer(t *testing.T) {
	t.Parallel()
	srv, lis := testutil.Must(embedded.Open(embedded.Config{})), testutil.Must(net.Listen("tcp", "127.0.0.1:0"))
	lis.Close()
	requireErrorIs(t, srv.Serve(t.Context(), lis), net.ErrClosed)
	testutil.RequireNoError(t, srv.Close())
	if err := srv.Serve(t.Context(), lis); err == nil || !strings.Contains(err.Error(), "already") {
		t.Errorf("second Serve: %v", err)
	}
}
