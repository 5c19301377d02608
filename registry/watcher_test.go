package registry

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/go-zookeeper/zk"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestMalformedNodesAreSkippedAndTheNewestWins(t *testing.T) {
	t.Parallel()
	var log testutil.LogRecorder
	c := connectClient(t, zootest.Start(t), withLogRecorder(&log))
	createNode(t, c, "/servers/s/z-old", `{"address":"localhost:1","weight":1}`)
	createNode(t, c, "/servers/s/a-new", `{"address":"LOCALHOST:1","weight":2}`)
	createNode(t, c, "/servers/s/bad", `{`)
	w := startWatcher(t, c, "s")
	view, err := w.Next(t.Context(), nil)
	testutil.RequireNoError(t, err)
	if !hasAddresses("localhost:1")(view) || *view.Instances[0].Weight != 2 || view.Created == 0 ||
		len(view.Problems) != 1 || !strings.Contains(view.Problems[0].Error(), "/servers/s/bad") {
		t.Fatalf("got %+v", view)
	}

	testutil.RequireNoError(t, c.Zoo().Delete(t.Context(), "/servers/s/a-new", zoo.AnyVersion))
	waitForNext(t, w.Next, func(v *View) bool { return *v.Instances[0].Weight == 1 })
	_, err = c.Zoo().Set(t.Context(), "/servers/s/bad", []byte(`{"address":"localhost:2"}`), zoo.AnyVersion)
	testutil.RequireNoError(t, err)
	if merged := waitForNext(t, w.Next, hasAddresses("localhost:1", "localhost:2")); len(merged.Problems) > 0 {
		t.Errorf("Problems = %v", merged.Problems)
	}
	if n := strings.Count(log.String(), "/servers/s/bad"); n != 1 || *view.Instances[0].Weight != 2 {
		t.Errorf("logged %d times; the first view is now %+v", n, view)
	}
}

func TestCatalogKeepsUnchangedViewsAndSharesReads(t *testing.T) {
	t.Parallel()
	servers := zootest.Start(t)
	proxy := zootest.NewProxy(t, servers)
	admin, c := connectClient(t, servers), connectClient(t, proxy.Addr())
	for i := range 30 {
		createNode(t, admin, fmt.Sprintf("/servers/s%d/n", i), `{"address":"localhost:1"}`)
	}
	createNode(t, admin, "/servers/bad name", "")
	all, err := c.WatchAll()
	testutil.RequireNoError(t, err)
	first, err := all.Next(t.Context(), nil)
	testutil.RequireNoError(t, err)
	if len(first.Services) != 30 || len(first.Problems) != 1 {
		t.Fatalf("got %+v", first)
	}

	reads := proxy.Requests().Reads
	w, duplicate := startWatcher(t, c, "s0"), startWatcher(t, c, "s0")
	duplicate.Close()
	if view := waitForNext(t, w.Next, hasAddresses("localhost:1")); view != first.Services["s0"] || proxy.Requests().Reads != reads {
		t.Error("a second watcher read the service again")
	}

	_, err = admin.Zoo().Set(t.Context(), "/servers/s1/n", []byte(`{"address":"localhost:1","load":9}`), zoo.AnyVersion)
	testutil.RequireNoError(t, err)
	second, err := all.Next(t.Context(), first)
	testutil.RequireNoError(t, err)
	for name, view := range second.Services {
		if (view != first.Services[name]) != (name == "s1") {
			t.Errorf("after a change to s1, %s is %+v", name, view)
		}
	}

	testutil.RequireNoError(t, admin.Zoo().DeleteTree(t.Context(), "/servers/s2"))
	createNode(t, admin, "/servers/late/n", `{"address":"localhost:3"}`)
	waitForNext(t, all.Next, func(c *Catalog) bool {
		return c.Services["s2"] == nil && hasAddresses("localhost:3")(c.Services["late"])
	})

	all.Close()
	createNode(t, admin, "/servers/s0/m", `{"address":"localhost:2"}`)
	waitForNext(t, w.Next, hasAddresses("localhost:1", "localhost:2"))
}

// setWorldPermissions sets what everyone may do with a znode.
func setWorldPermissions(t *testing.T, servers, path string, perms int32) {
	t.Helper()
	address, chroot, found := strings.Cut(servers, "/")
	if found {
		path = "/" + chroot + path
	}
	conn, events, err := zk.Connect([]string{address}, testutil.Timeout, zk.WithLogger(slog.NewLogLogger(slog.DiscardHandler, 0)))
	testutil.RequireNoError(t, err)
	_, err = conn.SetACL(path, zk.WorldACL(perms), -1)
	conn.Close()
	for range events {
	}
	testutil.RequireNoError(t, err)
}

func TestAccessErrorIsNotAnEmptyView(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	for _, path := range []string{"/servers/s", "/servers/s/n"} {
		t.Run(path, func(t *testing.T) {
			t.Parallel()
			servers := zootest.Start(t)
			c := connectClient(t, servers)
			createNode(t, c, "/servers/s/n", `{"address":"localhost:1"}`)
			setWorldPermissions(t, servers, path, zk.PermAll&^zk.PermRead)
			w := startWatcher(t, c, "s")
			if view, err := w.Next(t.Context(), nil); !errors.Is(err, zoo.ErrNoAuth) {
				t.Fatalf("got %+v, %v", view, err)
			}
			all, err := c.WatchAll()
			testutil.RequireNoError(t, err)
			waitForNext(t, all.Next, func(c *Catalog) bool { return errors.Is(c.Services["s"].Err, zoo.ErrNoAuth) })

			setWorldPermissions(t, servers, path, zk.PermAll)
			if view, err := w.Next(t.Context(), nil); err != nil || !hasAddresses("localhost:1")(view) || view.Err != nil {
				t.Fatalf("once permitted: %+v, %v", view, err)
			}
		})
	}
}

func TestViewKeepsInstancesAfterAccessError(t *testing.T) {
	t.Parallel()
	servers := zootest.Start(t)
	proxy := zootest.NewProxy(t, servers)
	c := connectClient(t, proxy.Addr())
	createNode(t, c, "/servers/s/n", `{"address":"localhost:1"}`)
	w := startWatcher(t, c, "s")
	waitForNext(t, w.Next, hasAddresses("localhost:1"))
	setWorldPermissions(t, servers, "/servers/s", zk.PermAdmin)
	setWorldPermissions(t, servers, "/servers", zk.PermAdmin)
	proxy.Cut()
	if view := waitForNext(t, w.Next, func(v *View) bool { return v.Err != nil }); !hasAddresses("localhost:1")(view) {
		t.Errorf("got %+v", view)
	}
	all, err := c.WatchAll()
	testutil.RequireNoError(t, err)
	if catalog, err := all.Next(t.Context(), nil); !errors.Is(err, zoo.ErrNoAuth) {
		t.Errorf("got %+v, %v", catalog, err)
	}
}
