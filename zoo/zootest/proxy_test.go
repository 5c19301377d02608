package zootest_test

import (
	"errors"
	"io"
	"log"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"go.uber.org/goleak"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/zootest"
)

const serverTimeout = 30 * time.Second

func TestMain(m *testing.M) {
	// go-zookeeper's Close does not wait for a client that is between attempts to reconnect.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/go-zookeeper/zk.Connect.func1"))
}

// client is a connection that applies its chroot and records its states.
type client struct {
	*zk.Conn
	t      *testing.T
	chroot string
	states chan zk.State
}

func connectClient(t *testing.T, servers string, timeout time.Duration) *client {
	t.Helper()
	addr, _, _ := strings.Cut(servers, "/")
	c := &client{t: t, chroot: servers[len(addr):], states: make(chan zk.State, 1000)}
	var err error
	c.Conn, _, err = zk.Connect([]string{addr}, timeout, zk.WithLogger(log.New(io.Discard, "", 0)),
		zk.WithEventCallback(func(e zk.Event) { c.states <- e.State }))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	c.waitForState(zk.StateHasSession)
	return c
}

func (c *client) waitForState(expected zk.State) {
	c.t.Helper()
	for timeout := time.After(serverTimeout); ; {
		select {
		case state := <-c.states:
			if state == expected {
				return
			}
		case <-timeout:
			c.t.Fatalf("the client never reached %v", expected)
		}
	}
}

func (c *client) create(path string) error {
	_, err := c.Create(c.chroot+path, nil, zk.FlagEphemeral, zk.WorldACL(zk.PermAll))
	return err
}

func (c *client) hasNode(path string) bool {
	c.t.Helper()
	ok, _, err := c.Exists(c.chroot + path)
	if err != nil {
		c.t.Fatal(err)
	}
	return ok
}

// setUp returns a client behind a proxy, which owns the node /e, and a direct one.
func setUp(t *testing.T, timeout time.Duration) (p *zootest.Proxy, proxied, direct *client) {
	t.Parallel()
	servers := zootest.Start(t)
	p = zootest.NewProxy(t, servers)
	proxied, direct = connectClient(t, p.Addr(), timeout), connectClient(t, servers, serverTimeout)
	if err := proxied.create("/e"); err != nil || !direct.hasNode("/e") {
		t.Fatalf("no node through the proxy: %v", err)
	}
	return p, proxied, direct
}

func TestCutKeepsTheSession(t *testing.T) {
	testutil.SkipIfShort(t)
	p, proxied, _ := setUp(t, serverTimeout)
	p.Cut()
	proxied.waitForState(zk.StateDisconnected)
	proxied.waitForState(zk.StateHasSession)
	if !proxied.hasNode("/e") {
		t.Error("the session's node is gone")
	}
	if actual, expected := p.Requests(), (zootest.Requests{Reads: 1, Writes: 1}); actual != expected {
		t.Errorf("Requests() = %+v, expected %+v", actual, expected)
	}
}

func TestPartitionHoldsRequestsUntilHeal(t *testing.T) {
	p, proxied, direct := setUp(t, serverTimeout)
	p.Partition()
	created := make(chan error, 1)
	go func() { created <- proxied.create("/held") }()
	time.Sleep(100 * time.Millisecond) // A forwarded request would arrive within this time.
	if direct.hasNode("/held") {
		t.Error("a request crossed the partition")
	}
	p.Heal()
	if err := <-created; err != nil {
		t.Error(err)
	}
}

func TestLongPartitionExpiresTheSession(t *testing.T) {
	testutil.SkipIfShort(t)
	p, proxied, direct := setUp(t, 2*time.Second)
	p.Partition()
	testutil.WaitUntil(t, "the session expires", func() bool { return !direct.hasNode("/e") })
	p.Heal()
	proxied.waitForState(zk.StateExpired)
}

func TestDropReply(t *testing.T) {
	testutil.SkipIfShort(t)
	p, proxied, direct := setUp(t, serverTimeout)
	dropped := p.DropReply(func(op int32, path string) bool { return op == zootest.OpMulti && path == proxied.chroot+"/e" })
	if err := proxied.create("/unmatched"); err != nil {
		t.Fatal(err)
	}
	remove := &zk.DeleteRequest{Path: proxied.chroot + "/e", Version: -1}
	if _, err := proxied.Multi(remove); !errors.Is(err, zk.ErrConnectionClosed) {
		t.Fatalf("matching request: %v, expected a lost connection", err)
	}
	<-dropped
	if direct.hasNode("/e") {
		t.Error("the request did not take effect")
	}
	proxied.waitForState(zk.StateHasSession)
	if _, err := proxied.Multi(remove); !errors.Is(err, zk.ErrNoNode) {
		t.Errorf("the same request again: %v, expected its reply", err)
	}
}

func TestExpire(t *testing.T) {
	testutil.SkipIfShort(t)
	for name, partitioned := range map[string]bool{"connected": false, "partitioned": true} {
		t.Run(name, func(t *testing.T) {
			p, proxied, direct := setUp(t, serverTimeout)
			if partitioned {
				p.Partition()
			}
			p.Expire()
			if direct.hasNode("/e") {
				t.Error("the session's node is still there")
			}
			p.Heal()
			proxied.waitForState(zk.StateExpired)
		})
	}
}

// outcomeRecorder records how Need ends a test.
type outcomeRecorder struct {
	testing.TB
	calls string
}

func (v *outcomeRecorder) Fatalf(string, ...any) { v.calls += "failed " }
func (v *outcomeRecorder) Skipf(string, ...any)  { v.calls += "skipped " }

func TestNeed(t *testing.T) {
	for ci, expected := range map[string]string{"": "skipped", "true": "failed"} {
		t.Setenv("CI", ci)
		v := &outcomeRecorder{TB: t}
		zootest.Need(v, "no-such-program")
		if !strings.HasPrefix(v.calls, expected) {
			t.Errorf("with CI=%q the test %s, expected %s", ci, v.calls, expected)
		}
	}
}
