package zoo

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/usherlb/usher/internal/testutil"
)

const testResyncInterval = 100 * time.Millisecond

// newResyncFixture returns a fixture whose client has a short resync interval.
func newResyncFixture(t *testing.T) *clientFixture {
	t.Helper()
	r := newClientFixture(t, 0)
	r.client.Close()
	var err error
	r.client, err = Connect(r.proxy.Addr(), Config{ResyncInterval: testResyncInterval, Logger: slog.New(slog.DiscardHandler)})
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { r.client.Close() })
	r.waitForState(Connected)
	r.ctx = withTestTimeout(r.ctx, t, 15*time.Second)
	return r
}

func withTestTimeout(ctx context.Context, t *testing.T, timeout time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	t.Cleanup(cancel)
	return ctx
}

func (r *clientFixture) setData(path, data string) {
	r.Helper()
	_, err := r.directClient.Set(r.ctx, path, []byte(data), AnyVersion)
	testutil.RequireNoError(r.T, err)
}

// watchCache caches parent, and returns a function that waits for a state such as "data map[child:data]".
func (r *clientFixture) watchCache(parent string) (waitForState func(expected string)) {
	var mu sync.Mutex
	var state string
	children := map[string]string{}
	cache := NewCacheSet(r.client).Watch(parent, func(update CacheUpdate) {
		mu.Lock()
		defer mu.Unlock()
		for _, name := range update.Removed {
			delete(children, name)
		}
		for _, child := range update.Changed {
			children[child.Name] = string(child.Data)
		}
		state = fmt.Sprintf("%s %v", update.Data, children)
	})
	r.Cleanup(cache.Close)
	return func(expected string) {
		r.Helper()
		r.waitUntil("cache state "+expected, func() bool {
			mu.Lock()
			defer mu.Unlock()
			return state == expected
		})
	}
}

func TestCacheRepairsLostEvents(t *testing.T) {
	testutil.SkipIfShort(t)
	r := newResyncFixture(t)
	r.proxy.DropEvents(true)
	waitForState := r.watchCache("/p")
	waitForState(" map[]")
	r.create(r.directClient, "/p", "1", Persistent)
	waitForState("1 map[]")
	r.create(r.directClient, "/p/a", "x", Persistent)
	waitForState("1 map[a:x]")
	r.setData("/p/a", "y")
	waitForState("1 map[a:y]")
	r.setData("/p", "2")
	waitForState("2 map[a:y]")
	r.setData("/p", "3")
	r.create(r.directClient, "/p/b", "z", Persistent)
	waitForState("3 map[a:y b:z]")
	testutil.RequireNoError(t, r.directClient.DeleteTree(r.ctx, "/p"))
	waitForState(" map[]")
}

// Apache ZooKeeper consumes a watch without an event if the ACL forbids reading (ZOOKEEPER-4799).
func TestCacheRepairsChangeBehindACL(t *testing.T) {
	r := newResyncFixture(t)
	r.create(r.directClient, "/p", "1", Persistent)
	waitForState := r.watchCache("/p")
	waitForState("1 map[]")
	setPermissions := func(permissions int32) {
		_, err := callIdempotent(r.ctx, r.directClient, nil, func(conn *zk.Conn) (*zk.Stat, error) {
			return conn.SetACL(r.directClient.toFullPath("/p"), zk.WorldACL(permissions), AnyVersion)
		})
		testutil.RequireNoError(t, err)
	}
	setPermissions(zk.PermAll &^ zk.PermRead)
	r.create(r.directClient, "/p/a", "x", Persistent)
	setPermissions(zk.PermAll)
	waitForState("1 map[a:x]")
}

func TestWatchLoopsRepairLostEvents(t *testing.T) {
	r := newResyncFixture(t)
	r.proxy.DropEvents(true)
	for value, err := range r.client.WatchData(r.ctx, "/p") {
		testutil.RequireNoError(t, err)
		if string(value.Data) == "2" {
			break
		}
		if value.Exists {
			r.setData("/p", "2")
		} else {
			r.create(r.directClient, "/p", "1", Persistent)
		}
	}
	for names, err := range r.client.WatchChildren(r.ctx, "/p") {
		testutil.RequireNoError(t, err)
		if len(names) > 0 {
			break
		}
		r.create(r.directClient, "/p/a", "", Persistent)
	}
}

func TestKeptNodesRepairLostEvents(t *testing.T) {
	r := newResyncFixture(t)
	r.proxy.DropEvents(true)
	for parent, node := range map[string]*Node{"/unique": r.client.KeepNode("/unique", nil), "/named": r.client.KeepNodeAt("/named/a", nil, nil)} {
		testutil.RequireNoError(t, node.Wait(r.ctx))
		testutil.RequireNoError(t, r.directClient.Delete(r.ctx, node.Path(), AnyVersion))
		r.waitUntil("a new node under "+parent, func() bool { return len(r.listChildren(parent)) == 1 })
	}
}

func TestResyncOfUnchangedNodesDoesNotEndWait(t *testing.T) {
	testutil.SkipIfShort(t)
	r := newResyncFixture(t)
	r.create(r.directClient, "/p/a", "", Persistent)
	watches := r.client.NewWatches()
	defer watches.Close()
	_, _, err := watches.Children(r.ctx, "/p")
	testutil.RequireNoError(t, err)
	_, _, err = watches.Get(r.ctx, "/missing")
	requireErrorIs(t, err, ErrNoNode)
	r.setData("/p", "not watched")
	requireErrorIs(t, watches.Wait(withTestTimeout(r.ctx, t, 5*testResyncInterval)), context.DeadlineExceeded)
}

func TestResyncReadRateIsBounded(t *testing.T) {
	testutil.SkipIfShort(t)
	r := newResyncFixture(t)
	const childCount = 1500
	r.create(r.directClient, "/p", "", Persistent)
	var ops []Op
	for i := range childCount {
		ops = append(ops, CreateOp(fmt.Sprint("/p/", i), nil, Ephemeral))
	}
	_, err := r.directClient.Multi(r.ctx, ops...)
	testutil.RequireNoError(t, err)
	start := time.Now()
	defer NewCacheSet(r.client).Watch("/p", func(CacheUpdate) {}).Close()
	r.waitUntil("two resyncs of the children", func() bool { return r.proxy.Requests().Reads >= 3*childCount })
	// Each of the two takes five intervals, less up to half for jitter.
	if elapsed := time.Since(start); elapsed < 5*testResyncInterval {
		t.Errorf("%d children were read three times in %v", childCount, elapsed)
	}
}
