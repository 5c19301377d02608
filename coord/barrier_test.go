package coord_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/usherlb/usher/coord"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

func waitForBarrierNodes(t *testing.T, z *zoo.Client, n int32) {
	t.Helper()
	testutil.WaitUntil(t, "the barrier's nodes", func() bool {
		stat, _, err := z.Exists(t.Context(), "/b")
		return err == nil && stat.NumChildren == n
	})
}

func TestBarrierHoldsAcrossReconnects(t *testing.T) {
	t.Parallel()
	ctx, servers := newTestContext(t), zootest.Start(t)
	proxy := zootest.NewProxy(t, servers)
	b, z := coord.NewBarrier(connect(t, servers), "/a/b"), connect(t, proxy.Addr())
	testutil.RequireNoError(t, b.Wait(ctx))
	testutil.RequireNoError(t, b.Raise(ctx))
	testutil.RequireNoError(t, b.Raise(ctx))
	done := make(chan error, 1)
	go func() { done <- coord.NewBarrier(z, "/a/b").Wait(ctx) }()
	testutil.WaitUntil(t, "a watch", func() bool { return proxy.Requests().Reads >= 2 })
	for _, fault := range []func(){proxy.Cut, proxy.Expire} {
		reads := proxy.Requests().Reads
		fault()
		testutil.WaitUntil(t, "another read", func() bool { return proxy.Requests().Reads > reads })
	}
	if len(done) > 0 {
		t.Fatalf("released early: %v", <-done)
	}
	proxy.Partition()
	testutil.RequireNoError(t, b.Lower(ctx))
	testutil.RequireNoError(t, b.Lower(ctx))
	testutil.RequireNoError(t, b.Raise(ctx))
	proxy.Heal()
	testutil.RequireNoError(t, <-done)
}

func TestDoubleBarrierRoundsWithLostReplies(t *testing.T) {
	t.Parallel()
	const members, rounds = 3, 6
	ctx, servers := newTestContext(t), zootest.Start(t)
	var entering, leaving [rounds]atomic.Int32
	var group sync.WaitGroup
	for i := range members {
		proxy := zootest.NewProxy(t, servers)
		b := coord.NewDoubleBarrier(connectWithTimeout(t, proxy.Addr(), longSessionTimeout), "/b", members)
		lost := []int32{zootest.OpCreate, zootest.OpMulti, zootest.OpDelete}[i]
		group.Go(func() {
			for n := range rounds {
				if n%3 == 1 {
					proxy.DropReply(func(op int32, _ string) bool { return op == lost })
				}
				entering[n].Add(1)
				round, err := b.Enter(ctx)
				if err != nil || entering[n].Load() != members {
					t.Errorf("entered round %d with %d: %v", n, entering[n].Load(), err)
					return
				}
				leaving[n].Add(1)
				if err := round.Leave(ctx); err != nil || leaving[n].Load() != members {
					t.Errorf("left round %d with %d: %v", n, leaving[n].Load(), err)
					return
				}
			}
		})
	}
	group.Wait()
	waitForBarrierNodes(t, connect(t, servers), 0)
}

func TestDoubleBarrierIgnoresDeadRoundAndCancelsCleanly(t *testing.T) {
	t.Parallel()
	ctx, z := newTestContext(t), connect(t, zootest.Start(t))
	_, err := z.Create(ctx, "/b/ready", nil, zoo.Persistent, zoo.WithParents())
	testutil.RequireNoError(t, err)
	entering, cancel := context.WithCancel(ctx)
	defer cancel()
	done := make(chan error, 1)
	go func() {
		_, err := coord.NewDoubleBarrier(z, "/b", 2).Enter(entering)
		done <- err
	}()
	testutil.WaitUntil(t, "a member", func() bool {
		names, _, _ := z.Children(ctx, "/b")
		return len(names) == 1 && names[0] != "ready"
	})
	cancel()
	if err := <-done; !errors.Is(err, context.Canceled) {
		t.Fatalf("Enter alone: %v", err)
	}
	waitForBarrierNodes(t, z, 0)
}

func TestDoubleBarrierHistory(t *testing.T) {
	t.Parallel()
	const members = 3
	c := newChaos(t, 11, members)
	var calls [members]atomic.Int64 // of Enter
	var rounds atomic.Int64
	c.Run(1, func(ctx context.Context, client int, z *zoo.Client) {
		b := coord.NewDoubleBarrier(z, "/b", members)
		for entered := int64(0); ctx.Err() == nil; {
			calls[client].Add(1)
			round, err := b.Enter(ctx)
			if err == nil {
				entered++
				rounds.Add(1)
				for other := range calls {
					if calls[other].Load() < entered {
						t.Errorf("member %d began round %d without member %d", client, entered, other)
					}
				}
				err = round.Leave(ctx)
			}
			if err != nil && ctx.Err() == nil && !errors.Is(err, zoo.ErrSessionLost) {
				t.Error(err)
			}
		}
	})
	if rounds.Load() == 0 {
		t.Error("no round began")
	}
	t.Logf("%d entries", rounds.Load())
}
