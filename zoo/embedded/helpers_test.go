package embedded_test

import (
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"go.uber.org/goleak"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/embedded"
	"github.com/usherlb/usher/zoo/internal/wire"
	"github.com/usherlb/usher/zoo/zootest"
)

const clientTimeout = 30 * time.Second

var (
	openToAllACL  = zk.WorldACL(zk.PermAll)
	discardLogger = slog.New(slog.DiscardHandler)
)

func TestMain(m *testing.M) {
	if dir := os.Getenv(childDataDir); dir != "" {
		serveAsChild(dir)
	}
	// go-zookeeper's Close does not wait for a client that is between attempts to reconnect.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/go-zookeeper/zk.Connect.func1"))
}

func requireErrorIs(t *testing.T, err, expected error) {
	t.Helper()
	if !errors.Is(err, expected) {
		t.Fatalf("error = %v, expected %v", err, expected)
	}
}

func getSecondResult[T any](_ T, err error) error        { return err }
func getThirdResult[T, U any](_ T, _ U, err error) error { return err }

// startAnyServer returns an embedded or Apache server, and an empty node as the test's root.
func startAnyServer(t *testing.T) (addr, root string) {
	t.Parallel()
	servers := zootest.Start(t)
	addr, _, _ = strings.Cut(servers, "/")
	return addr, testutil.Must(connectClient(t, addr).Create(servers[len(addr):]+"/root", nil, 0, openToAllACL))
}

// startEmbeddedServer starts an embedded server, regardless of USHER_TEST_ZK.
func startEmbeddedServer(t *testing.T, cfg embedded.Config) (addr string, stop func()) {
	if cfg.Logger == nil {
		cfg.Logger = discardLogger
	}
	srv, lis := testutil.Must(embedded.Open(cfg)), testutil.Must(net.Listen("tcp", "127.0.0.1:0"))
	var served error
	done := make(chan struct{})
	go func() {
		defer close(done)
		served = srv.Serve(t.Context(), lis)
	}()
	stop = func() {
		closed := srv.Close()
		<-done
		testutil.RequireNoError(t, errors.Join(served, closed))
	}
	t.Cleanup(stop)
	return lis.Addr().String(), stop
}

func connectClient(t *testing.T, addr string) *zk.Conn {
	t.Helper()
	c, _, err := zk.Connect([]string{addr}, clientTimeout, zk.WithLogger(log.New(io.Discard, "", 0)))
	testutil.RequireNoError(t, err)
	t.Cleanup(c.Close)
	testutil.WaitUntil(t, "there is a session", func() bool { return c.State() == zk.StateHasSession })
	return c
}

// getStat returns nil if there is no node.
func getStat(c *zk.Conn, path string) *zk.Stat {
	if ok, s, err := c.Exists(path); testutil.Must(ok, err) {
		return s
	}
	return nil
}

// rawClient is a client that sends nothing automatically, for tests of exact message sequences.
type rawClient struct {
	net.Conn
	session wire.Session
	xid     int32
	zxid    int64
	events  []string // "type path", in order of arrival
}

func dialRawClient(t *testing.T, addr string) *rawClient {
	nc := testutil.Must(net.Dial("tcp", addr))
	t.Cleanup(func() { nc.Close() })
	testutil.RequireNoError(t, nc.SetDeadline(time.Now().Add(clientTimeout)))
	return &rawClient{Conn: nc}
}

func resumeSession(t *testing.T, addr string, session wire.Session) *rawClient {
	c := dialRawClient(t, addr)
	testutil.Must(c.Write(wire.ConnectRequest(0, session).Frame()))
	c.session = testutil.Must(wire.ParseConnectResponse(testutil.Must(wire.ReadFrame(c, 100))))
	return c
}

func newSession(t *testing.T, addr string, timeout time.Duration) *rawClient {
	return resumeSession(t, addr, wire.Session{TimeoutMillis: int32(timeout.Milliseconds()), Password: make([]byte, 16)})
}

func (c *rawClient) send(op int32, body wire.Record) error {
	c.xid++
	return getSecondResult(c.Write(append(wire.Record{}.Int32(c.xid).Int32(op), body...).Frame()))
}

// readReply returns the next reply's error code and body, and records the events before it.
func (c *rawClient) readReply() (int32, *wire.Decoder, error) {
	for {
		frame, err := wire.ReadFrame(c, 2<<20)
		if err != nil {
			return 0, nil, err
		}
		d := wire.NewDecoder(frame)
		xid, zxid, code := d.Int32(), d.Int64(), d.Int32()
		if xid != -1 {
			c.zxid = zxid
			return code, d, nil
		}
		kind, _, path := d.Int32(), d.Int32(), d.Text()
		c.events = append(c.events, fmt.Sprint(zk.EventType(kind), " ", path))
	}
}

func (c *rawClient) call(op int32, body wire.Record) int32 {
	testutil.Must(0, c.send(op, body))
	code, _, err := c.readReply()
	return testutil.Must(code, err)
}

// takeEvents returns the events of every write so far.
func (c *rawClient) takeEvents() string {
	c.call(wire.OpSync, wire.Record{}.Text("/"))
	events := strings.Join(c.events, "; ")
	c.events = nil
	return events
}

func (c *rawClient) requireClosed(t *testing.T) {
	t.Helper()
	if _, err := io.Copy(io.Discard, c); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal("the server kept the connection open")
	}
}

func encodeCreate(path string, mode int32) wire.Record {
	return wire.Record{}.Text(path).Buffer(nil).Int32(1).Int32(zk.PermAll).Text("world").Text("anyone").Int32(mode)
}

func encodeWatchRead(path string) wire.Record { return wire.Record{}.Text(path).Bool(true) }
