package coord_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/usherlb/usher/coord"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

// idHistory records calls of Next.
type idHistory struct {
	clock atomic.Int64
	mu    sync.Mutex
	ops   []porcupine.Operation
}

func (h *idHistory) recordIDs(ctx context.Context, t *testing.T, client int, ids *coord.IDs) {
	for ; ; time.Sleep(5 * time.Millisecond) {
		call := h.clock.Add(1)
		id, err := ids.Next(ctx)
		if err != nil {
			if ctx.Err() == nil {
				t.Error(err)
			}
			return
		}
		h.mu.Lock()
		h.ops = append(h.ops, porcupine.Operation{ClientId: client, Call: call, Output: id, Return: h.clock.Add(1)})
		h.mu.Unlock()
	}
}

func (h *idHistory) check(t *testing.T) {
	increasing := porcupine.Model{
		Init: func() any { return int64(0) },
		Step: func(last, _, id any) (bool, any) { return id.(int64) > last.(int64), id },
	}
	if len(h.ops) == 0 || !porcupine.CheckOperations(increasing, h.ops) {
		t.Errorf("%d ids are not strictly increasing", len(h.ops))
	}
}

func TestIDsWithMixedBlocks(t *testing.T) {
	t.Parallel()
	ctx, proxy := newTestContext(t), zootest.NewProxy(t, zootest.Start(t))
	z := connect(t, proxy.Addr())
	seen := map[int64]bool{}
	for _, c := range []struct{ block, count, writes int }{{0, 1, -1}, {1, 20, 20}, {10, 25, 3}, {1 << 20, 5000, 2}, {-1, 3, 3}} {
		ids, before := coord.NewIDs(z, "/a/ids", c.block), proxy.Requests()
		var last int64
		for range c.count {
			id, err := ids.Next(ctx)
			testutil.RequireNoError(t, err)
			if id <= last || seen[id] {
				t.Fatalf("block %d: %d after %d, repeated: %v", c.block, id, last, seen[id])
			}
			last, seen[id] = id, true
		}
		if writes := proxy.Requests().Writes - before.Writes; c.writes >= 0 && writes != c.writes {
			t.Errorf("block %d: %d writes, expected %d", c.block, writes, c.writes)
		}
	}
	if names, _, err := z.Children(ctx, "/a/ids"); err != nil || len(names) > 0 {
		t.Fatalf("nodes left: %v, %v", names, err)
	}
}

func TestIDsSurviveNodeDeletionAndKeepOtherData(t *testing.T) {
	t.Parallel()
	ctx, z := newTestContext(t), connect(t, zootest.Start(t))
	ids := coord.NewIDs(z, "/ids", 0)
	first, err := ids.Next(ctx)
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, z.Delete(ctx, "/ids", zoo.AnyVersion))
	if next, err := ids.Next(ctx); err != nil || next <= first {
		t.Fatalf("%d after %d: %v", next, first, err)
	}
	_, err = z.Create(ctx, "/counter", []byte("41"), zoo.Persistent)
	testutil.RequireNoError(t, err)
	if _, err := coord.NewIDs(z, "/counter", 0).Next(ctx); err == nil {
		t.Fatal("overwrote a node with other data")
	}
}
