package zoo

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/internal/wire"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// clientFixture is a client under test behind a proxy, and a second client that is connected directly.
type clientFixture struct {
	*testing.T
	ctx          context.Context
	proxy        *zootest.Proxy
	client       *Client
	directClient *Client
}

// newClientFixture uses timeout as the session timeout of the client under test; 0 is the default.
func newClientFixture(t *testing.T, timeout time.Duration) *clientFixture {
	t.Helper()
	t.Parallel()
	servers := zootest.Start(t)
	r := &clientFixture{T: t, ctx: newTestContext(t), proxy: zootest.NewProxy(t, servers)}
	r.client, r.directClient = openClient(t, r.proxy.Addr(), timeout), openClient(t, servers, 0)
	r.waitForState(Connected)
	return r
}

func newTestContext(t *testing.T) context.Context { return testutil.NewContext(t, 40*time.Second) }

func openClient(t *testing.T, servers string, timeout time.Duration) *Client {
	t.Helper()
	c, err := Connect(servers, Config{SessionTimeout: timeout, Logger: slog.New(slog.NewTextHandler(t.Output(), nil))})
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func requireErrorIs(t *testing.T, actual, expected error) {
	t.Helper()
	if !errors.Is(actual, expected) {
		t.Fatalf("actual error %v, expected %v", actual, expected)
	}
}

func waitForStatus(t *testing.T, c *Client, condition func(Status) bool) Status {
	t.Helper()
	ctx := newTestContext(t)
	for {
		status, changed := c.Status()
		if condition(status) {
			return status
		}
		select {
		case <-changed:
		case <-ctx.Done():
			t.Fatalf("timed out with status %+v", status)
		}
	}
}

func (r *clientFixture) waitForState(expected State) Status {
	r.Helper()
	return waitForStatus(r.T, r.client, func(s Status) bool { return s.State == expected })
}

func (r *clientFixture) create(c *Client, path, data string, mode Mode) string {
	r.Helper()
	created, err := c.Create(r.ctx, path, []byte(data), mode, WithParents())
	testutil.RequireNoError(r.T, err)
	return created
}

func (r *clientFixture) exists(path string) bool {
	r.Helper()
	_, found, err := r.directClient.Exists(r.ctx, path)
	testutil.RequireNoError(r.T, err)
	return found
}

func (r *clientFixture) listChildren(path string) []string {
	r.Helper()
	names, _, err := r.directClient.Children(r.ctx, path)
	testutil.RequireNoError(r.T, err)
	return names
}

// waitUntil is testutil.WaitUntil with the deadline of the fixture's context, which some tests shorten.
func (r *clientFixture) waitUntil(description string, done func() bool) {
	r.Helper()
	for !done() {
		select {
		case <-time.After(5 * time.Millisecond):
		case <-r.ctx.Done():
			r.Fatalf("timed out waiting for %s", description)
		}
	}
}

// dropReply drops the reply to the next request of op, and fails the test if there is no such request.
func (r *clientFixture) dropReply(op int32) <-chan struct{} {
	dropped := r.proxy.DropReply(func(actual int32, _ string) bool { return actual == op })
	r.Cleanup(func() {
		select {
		case <-dropped:
		default:
			r.Errorf("no reply to op %d was dropped", op)
		}
	})
	return dropped
}

// interruptCall runs call with its reply to op dropped, and runs action before the client can determine the
// outcome: that requires a sync, whose replies are dropped too until action has returned.
func (r *clientFixture) interruptCall(op int32, call func() error, action func()) error {
	dropped := r.dropReply(op)
	var released atomic.Bool
	for range 1000 {
		r.proxy.DropReply(func(op int32, _ string) bool { return op == wire.OpSync && !released.Load() })
	}
	result := make(chan error, 1)
	go func() { result <- call() }()
	select {
	case <-dropped:
	case err := <-result:
		return err
	}
	action()
	released.Store(true)
	return <-result
}

// dropRequest runs call, whose first request never reaches the server.
func (r *clientFixture) dropRequest(call func() error) error {
	s, err := r.client.waitForSession(r.ctx)
	testutil.RequireNoError(r.T, err)
	r.waitUntil("no request in flight", func() bool { return len(s.requestSlots) == 0 })
	r.proxy.Partition()
	result := make(chan error, 1)
	go func() { result <- call() }()
	r.waitUntil("the request", func() bool { return len(s.requestSlots) > 0 })
	r.proxy.Cut()
	r.proxy.Heal()
	return <-result
}

func (t *watchTable) countSubscriptions() (n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, byPath := range t.subs {
		for _, subs := range byPath {
			n += max(len(subs), 1) // An empty entry would be a leak too.
		}
	}
	return n
}
