package zoo_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

// treeClient is a client with helpers for the node and cache tests.
type treeClient struct {
	*zoo.Client
	t *testing.T
}

func openTreeClient(t *testing.T, servers string, sessionTimeout time.Duration) treeClient {
	t.Helper()
	c, err := zoo.Connect(servers, zoo.Config{SessionTimeout: sessionTimeout, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	return treeClient{c, t}
}

func (z treeClient) create(path, data string) {
	z.t.Helper()
	_, err := z.Create(z.t.Context(), path, []byte(data), zoo.Persistent, zoo.WithParents())
	testutil.RequireNoError(z.t, err)
}

func (z treeClient) set(path, data string) {
	z.t.Helper()
	_, err := z.Set(z.t.Context(), path, []byte(data), zoo.AnyVersion)
	testutil.RequireNoError(z.t, err)
}

// waitForOnlyChild waits until /group has exactly one child, which holds data and is not at excludedPath.
func (z treeClient) waitForOnlyChild(data, excludedPath string) (path string) {
	z.t.Helper()
	testutil.WaitUntil(z.t, "the only child holds "+data, func() bool {
		names, _, _ := z.Children(z.t.Context(), "/group")
		if len(names) != 1 {
			return false
		}
		path = "/group/" + names[0]
		actual, _, err := z.Get(z.t.Context(), path)
		return err == nil && string(actual) == data && path != excludedPath
	})
	return path
}

func (z treeClient) waitForNoChildren() {
	z.t.Helper()
	testutil.WaitUntil(z.t, "no child is left", func() bool {
		names, _, err := z.Children(z.t.Context(), "/group")
		return err == nil && len(names) == 0
	})
}

func TestNodeSetsInPlaceAndReplacesAtomically(t *testing.T) {
	t.Parallel()
	z := openTreeClient(t, zootest.Start(t), 0)
	node := z.KeepNode("/group", []byte("a"))
	testutil.RequireNoError(t, node.Wait(t.Context()))
	first := node.Path()

	node.Set([]byte("b"))
	testutil.RequireNoError(t, node.Wait(t.Context()))
	if data, _, err := z.Get(t.Context(), first); string(data) != "b" {
		t.Fatalf("after Set, %s holds %q (%v)", first, data, err)
	}

	node.Replace([]byte("c"))
	testutil.RequireNoError(t, node.Wait(t.Context()))
	_, child, err := z.Get(t.Context(), z.waitForOnlyChild("c", first))
	testutil.RequireNoError(t, err)
	_, parent, err := z.Children(t.Context(), "/group")
	testutil.RequireNoError(t, err)
	if parent.Pzxid != child.Czxid || child.EphemeralOwner == 0 {
		t.Errorf("parent %+v, child %+v: expected an ephemeral child made by the last transaction", parent, child)
	}

	testutil.RequireNoError(t, node.Close(t.Context()))
	z.waitForNoChildren()
	if err := node.Wait(t.Context()); !errors.Is(err, zoo.ErrClosed) {
		t.Errorf("Wait after Close = %v", err)
	}
}

func TestNodeIsRecreated(t *testing.T) {
	t.Parallel()
	servers := zootest.Start(t)
	proxy := zootest.NewProxy(t, servers)
	z := openTreeClient(t, servers, 0)
	openTreeClient(t, proxy.Addr(), 0).KeepNode("/group", []byte("a"))
	path := z.waitForOnlyChild("a", "")

	z.set(path, "tampered")
	z.waitForOnlyChild("a", "")
	testutil.RequireNoError(t, z.Delete(t.Context(), path, zoo.AnyVersion))
	path = z.waitForOnlyChild("a", path)
	_, err := z.Multi(t.Context(), zoo.DeleteOp(path, zoo.AnyVersion), zoo.DeleteOp("/group", zoo.AnyVersion))
	testutil.RequireNoError(t, err)
	path = z.waitForOnlyChild("a", path)
	proxy.Expire()
	z.waitForOnlyChild("a", path)
}

func TestNodeReplacesOneThatAnotherSessionOwns(t *testing.T) {
	t.Parallel()
	servers := zootest.Start(t)
	z, owner := openTreeClient(t, servers, 0), openTreeClient(t, servers, 0)
	node := owner.KeepNode("/group", []byte("a"))
	testutil.RequireNoError(t, node.Wait(t.Context()))
	path := node.Path()
	_, err := z.Multi(t.Context(), zoo.DeleteOp(path, zoo.AnyVersion), zoo.CreateOp(path, []byte("a"), zoo.Ephemeral))
	testutil.RequireNoError(t, err)
	_, stat, err := z.Get(t.Context(), z.waitForOnlyChild("a", path))
	testutil.RequireNoError(t, err)
	if status, _ := owner.Status(); stat.EphemeralOwner != status.Session {
		t.Errorf("owner is %x, expected %x", stat.EphemeralOwner, status.Session)
	}
}

func TestNodeSurvivesLostReplies(t *testing.T) {
	t.Parallel()
	servers := zootest.Start(t)
	proxy := zootest.NewProxy(t, servers)
	z := openTreeClient(t, servers, 0)
	z.create("/group", "")
	drop := func(expected ...int32) <-chan struct{} {
		return proxy.DropReply(func(op int32, _ string) bool { return slices.Contains(expected, op) })
	}

	dropped := drop(zootest.OpCreate, zootest.OpMulti)
	node := openTreeClient(t, proxy.Addr(), 0).KeepNode("/group", []byte("a"))
	<-dropped
	testutil.RequireNoError(t, node.Wait(t.Context()))
	z.waitForOnlyChild("a", "")

	dropped = drop(zootest.OpMulti)
	node.Replace([]byte("b"))
	<-dropped
	testutil.RequireNoError(t, node.Wait(t.Context()))
	z.waitForOnlyChild("b", "")

	dropped = drop(zootest.OpDelete)
	testutil.RequireNoError(t, node.Close(t.Context()))
	<-dropped
	z.waitForNoChildren()
}

func TestNodeRemovalOutlastsItsContext(t *testing.T) {
	t.Parallel()
	servers := zootest.Start(t)
	proxy := zootest.NewProxy(t, servers)
	z := openTreeClient(t, servers, 0)
	node := openTreeClient(t, proxy.Addr(), 0).KeepNode("/group", nil)
	testutil.RequireNoError(t, node.Wait(t.Context()))

	proxy.Partition()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if err := node.Close(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Close during a partition = %v", err)
	}
	proxy.Cut()
	proxy.Heal()
	<-node.Done()
	z.waitForNoChildren()
}

func TestNodeReportsErrorAndRetries(t *testing.T) {
	t.Parallel()
	z := openTreeClient(t, zootest.Start(t), 0)
	node := z.KeepNode("/group", make([]byte, 2<<20))
	if err := node.Wait(t.Context()); !errors.Is(err, zoo.ErrTooLarge) {
		t.Fatalf("Wait = %v", err)
	}
	node.Set([]byte("small"))
	testutil.RequireNoError(t, node.Wait(t.Context()))
	z.waitForOnlyChild("small", "")
}

func TestNodeSurvivesSessionAndDataLoss(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	server := zootest.StartServer(t)
	z := openTreeClient(t, server.Addr(), time.Second)
	z.KeepNode("/group", []byte("a"))
	path := z.waitForOnlyChild("a", "")

	// The restarted server still holds the lost session's znode.
	server.Stop()
	testutil.WaitUntil(t, "the session is lost", func() bool { status, _ := z.Status(); return status.State == zoo.Lost })
	server.Restart()
	path = z.waitForOnlyChild("a", path)

	server.Wipe()
	z.waitForOnlyChild("a", path)
}
