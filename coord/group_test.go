package coord_test

import (
	"errors"
	"fmt"
	"iter"
	"testing"

	"github.com/usherlb/usher/coord"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestGroupAcrossDisconnectionAndExpiry(t *testing.T) {
	t.Parallel()
	ctx, servers := newTestContext(t), zootest.Start(t)
	watcherProxy, memberProxy := zootest.NewProxy(t, servers), zootest.NewProxy(t, servers)
	watcher := connect(t, watcherProxy.Addr())
	next, stop := iter.Pull2(coord.NewGroup[int](watcher, "/g").Watch(ctx))
	defer stop()
	expect := func(expected string) {
		t.Helper()
		for actual := ""; actual != expected; {
			members, err, _ := next()
			if err != nil {
				t.Fatalf("saw %s, expected %s: %v", actual, expected, err)
			}
			actual = fmt.Sprint(members)
		}
	}
	expect("[]")
	member, err := coord.NewGroup[int](connect(t, memberProxy.Addr()), "/g").Join(ctx, "a", 1)
	testutil.RequireNoError(t, err)
	expect("[{a 1 <nil>}]")
	memberProxy.Cut()
	watcherProxy.Cut()
	testutil.RequireNoError(t, member.Set(ctx, 2))
	expect("[{a 2 <nil>}]")
	memberProxy.Partition()
	memberProxy.Expire()
	expect("[]")
	memberProxy.Heal()
	expect("[{a 2 <nil>}]")
	watcherProxy.Partition()
	watcherProxy.Expire()
	testutil.RequireNoError(t, member.Leave(ctx))
	watcherProxy.Heal()
	expect("[]")
	watcher.Close()
	if _, err, _ := next(); !errors.Is(err, zoo.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
}

func TestGroupWithBadInput(t *testing.T) {
	t.Parallel()
	ctx, z := newTestContext(t), connect(t, zootest.Start(t))
	group := coord.NewGroup[int](z, "/g")
	for _, id := range []string{"", "a/b", "..", "a\x01"} {
		if _, err := group.Join(ctx, id, 1); !errors.Is(err, zoo.ErrInvalidPath) {
			t.Errorf("Join as %q: %v", id, err)
		}
	}
	_, err := z.Create(ctx, "/g/java", []byte("not JSON"), zoo.Ephemeral, zoo.WithParents())
	testutil.RequireNoError(t, err)
	if members, err := group.Members(ctx); err != nil || len(members) != 1 || members[0].Err == nil {
		t.Errorf("Members = %v, %v", members, err)
	}
}
