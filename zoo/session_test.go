package zoo

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/internal/driver"
	"github.com/usherlb/usher/zoo/internal/wire"
	"github.com/usherlb/usher/zoo/zootest"
)

// serveFake runs handle for each connection to the address that it returns.
func serveFake(t *testing.T, handle func(net.Conn)) string {
	lis, err := net.Listen("tcp", "127.0.0.1:0")
	testutil.RequireNoError(t, err)
	var running sync.WaitGroup
	running.Go(func() {
		for {
			conn, err := lis.Accept()
			if err != nil {
				return
			}
			running.Go(func() {
				defer conn.Close()
				handle(conn)
			})
		}
	})
	t.Cleanup(func() {
		lis.Close()
		running.Wait()
	})
	return lis.Addr().String()
}

func TestCutKeepsTheSession(t *testing.T) {
	r := newClientFixture(t, 0)
	r.create(r.client, "/e", "", Ephemeral)
	before := r.waitForState(Connected)
	r.proxy.Partition()
	r.proxy.Cut()
	if actual := r.waitForState(Suspended); actual.Session != before.Session {
		t.Fatalf("suspended as %+v", actual)
	}
	r.proxy.Heal()
	if actual := r.waitForState(Connected); actual.Session != before.Session || actual.Epoch != before.Epoch+1 || !r.exists("/e") {
		t.Fatalf("went from %+v to %+v", before, actual)
	}
}

func TestExpiryOpensAnotherSession(t *testing.T) {
	r := newClientFixture(t, 0)
	old := r.waitForState(Connected).Session
	r.proxy.Expire()
	waitForStatus(t, r.client, func(s Status) bool { return s.State == Connected && s.Session != old })
	_, err := r.client.Create(InSession(r.ctx, old), "/n", nil, Persistent)
	requireErrorIs(t, err, ErrSessionLost)
	r.create(r.client, "/n", "", Ephemeral)
}

func TestPartitionEndsInLoss(t *testing.T) {
	testutil.SkipIfShort(t)
	r := newClientFixture(t, 2*time.Second)
	r.proxy.Partition()
	_, err := r.client.Create(r.ctx, "/e", nil, Ephemeral)
	requireErrorIs(t, err, ErrSessionLost)
	if status, _ := r.client.Status(); status.State != Lost || status.Session != 0 {
		t.Fatalf("status is %+v", status)
	}
	r.proxy.Heal()
	testutil.RequireNoError(t, r.client.Sync(r.ctx, "/"))
	if r.exists("/e") {
		t.Fatal("the create ran under the next session")
	}
}

func TestAbandonedSessionIsClosedOnServer(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	srv, ctx := zootest.StartServer(t), newTestContext(t)
	c := openClient(t, srv.Addr(), 4*time.Second)
	_, err := c.Create(ctx, "/e", nil, Ephemeral)
	testutil.RequireNoError(t, err)
	srv.Stop()
	waitForStatus(t, c, func(s Status) bool { return s.State == Lost })
	srv.Restart() // The restart resets the old session's timeout.
	if _, found, err := c.Exists(ctx, "/e"); found || err != nil {
		t.Fatalf("the new session sees the old one's node: %v, %v", found, err)
	}
}

func TestServerLosesItsData(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	srv, ctx := zootest.StartServer(t), newTestContext(t)
	c := openClient(t, srv.Addr()+"/app", 2*time.Second)
	_, err := c.Create(ctx, "/a/b/c/d/e/f", nil, Persistent, WithParents())
	testutil.RequireNoError(t, err)
	srv.Wipe()
	_, _, err = c.Get(ctx, "/a")
	requireErrorIs(t, err, ErrNoNode)
	_, err = c.Create(ctx, "/a", nil, Persistent)
	testutil.RequireNoError(t, err)
}

func TestSessionTimeoutIsNegotiated(t *testing.T) {
	r := newClientFixture(t, time.Hour)
	if actual := r.waitForState(Connected).Timeout; actual <= 0 || actual >= time.Hour {
		t.Fatalf("timeout is %v, expected the server's maximum", actual)
	}
}

func TestUnreachableServersAreExplained(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	for cause, handle := range map[string]func(net.Conn){
		"i/o timeout": func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) },
		"invalid ZooKeeper response": func(conn net.Conn) {
			_, _ = io.WriteString(conn, "HTTP/1.1 400 Bad Request\r\n\r\n")
			_, _ = io.Copy(io.Discard, conn)
		},
		"maxClientCnxns": func(conn net.Conn) { _, _ = io.ReadFull(conn, make([]byte, 48)) },
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			addr := serveFake(t, handle)
			c := openClient(t, addr, 7*time.Second) // go-zookeeper's own handshake timeout would exceed the test's.
			waitForStatus(t, c, func(s Status) bool { return s.Err != nil && strings.Contains(s.Err.Error(), cause) })
			ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
			defer cancel()
			_, _, err := c.Get(ctx, "/")
			if !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "no connection to ZooKeeper at "+addr+" (handshake") {
				t.Fatalf("actual %v", err)
			}
			waiting := make(chan error)
			go func() { waiting <- c.Sync(t.Context(), "/") }()
			testutil.RequireNoError(t, c.Close())
			requireErrorIs(t, <-waiting, ErrClosed)
		})
	}
}

func TestFailsOverBetweenNames(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	servers := zootest.Start(t)
	first, second := zootest.NewProxy(t, servers), zootest.NewProxy(t, servers)
	host, _, _ := strings.Cut(first.Addr(), "/")
	broken := serveFake(t, func(net.Conn) {})
	second.Partition()
	c := openClient(t, strings.ReplaceAll(broken+","+host+","+second.Addr(), "127.0.0.1", "localhost"), 0)
	before := waitForStatus(t, c, func(s Status) bool { return s.State == Connected })
	second.Heal()
	first.Partition()
	first.Cut()
	if after := waitForStatus(t, c, func(s Status) bool { return s.Epoch > before.Epoch }); after.Session != before.Session {
		t.Fatalf("went from %+v to %+v", before, after)
	}
}

func TestOversizedReplyFailsOnlyItsCall(t *testing.T) {
	t.Parallel()
	addr := serveFake(t, func(conn net.Conn) {
		if _, err := wire.ReadFrame(conn, maxRequestSize); err != nil {
			return
		}
		_, _ = conn.Write(newFakeConnectResponse())
		for {
			request, err := wire.ReadFrame(conn, maxRequestSize)
			if err != nil {
				return
			}
			d := wire.NewDecoder(request)
			xid, size := d.Int32(), 100
			if d.Int32() == wire.OpGetChildren2 {
				size = driver.MaxReplySize + 1
			}
			reply := make([]byte, 4+size)
			copy(reply, wire.Record{}.Int32(int32(size)).Int32(xid))
			_, _ = conn.Write(reply)
		}
	})
	c, ctx := openClient(t, addr, 0), newTestContext(t)
	_, _, err := c.Children(ctx, "/")
	requireErrorIs(t, err, ErrTooLarge)
	testutil.RequireNoError(t, c.Sync(ctx, "/"))
	if status, _ := c.Status(); status.Epoch != 1 {
		t.Fatalf("the connection was lost: %+v", status)
	}
}

func newFakeConnectResponse() []byte {
	return wire.ConnectResponse(wire.Session{TimeoutMillis: 60_000, ID: 1, Password: make([]byte, 16)}).Frame()
}
