package coord_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/usherlb/usher/coord"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

func takeValue(t *testing.T, q *coord.Queue[int], expected int) *coord.Item[int] {
	t.Helper()
	item, err := q.Take(newTestContext(t))
	testutil.RequireNoError(t, err)
	if item.Value != expected {
		t.Fatalf("took %d, expected %d", item.Value, expected)
	}
	return item
}

func requireEmpty(t *testing.T, q *coord.Queue[int]) {
	t.Helper()
	if item, err := q.TryTake(newTestContext(t)); !errors.Is(err, coord.ErrEmpty) {
		t.Fatalf("TryTake = %+v, %v; expected ErrEmpty", item, err)
	}
}

func isMulti(op int32, _ string) bool { return op == zootest.OpMulti }

func TestQueueIsBoundedAndRedelivers(t *testing.T) {
	t.Parallel()
	ctx, servers := newTestContext(t), zootest.Start(t)
	proxy := zootest.NewProxy(t, servers)
	q, failing := coord.NewQueue[int](connect(t, servers), "/a/q", 3), coord.NewQueue[int](connect(t, proxy.Addr()), "/a/q", 3)
	requireEmpty(t, q)
	for i := range 3 {
		testutil.RequireNoError(t, q.Put(ctx, i))
	}
	held := takeValue(t, failing, 0)
	if err := q.Put(ctx, 3); !errors.Is(err, coord.ErrFull) {
		t.Fatalf("Put past the limit: %v", err)
	}
	testutil.RequireNoError(t, takeValue(t, q, 1).Release(ctx))
	testutil.RequireNoError(t, takeValue(t, q, 1).Ack(ctx))
	testutil.RequireNoError(t, takeValue(t, q, 2).Ack(ctx))
	requireEmpty(t, q)
	var expiry sync.WaitGroup
	expiry.Go(proxy.Expire)
	again := takeValue(t, q, 0)
	expiry.Wait()
	if err := held.Ack(ctx); !errors.Is(err, zoo.ErrSessionLost) {
		t.Fatalf("Ack after expiry: %v", err)
	}
	testutil.RequireNoError(t, again.Ack(ctx))
	requireEmpty(t, q)
}

func TestQueueLimitHoldsAmongProducers(t *testing.T) {
	t.Parallel()
	ctx, z := newTestContext(t), connect(t, zootest.Start(t))
	var stored atomic.Int32
	var producers sync.WaitGroup
	for i := range 16 {
		producers.Go(func() {
			if err := coord.NewQueue[int](z, "/q", 5).Put(ctx, i); err == nil {
				stored.Add(1)
			} else if !errors.Is(err, coord.ErrFull) {
				t.Error(err)
			}
		})
	}
	producers.Wait()
	if stored.Load() != 5 {
		t.Fatalf("%d puts succeeded, expected 5", stored.Load())
	}
}

func TestQueuePutOfItemConsumedBeforeItsReply(t *testing.T) {
	t.Parallel()
	for _, expire := range []bool{false, true} {
		ctx, servers := newTestContext(t), zootest.Start(t)
		// The outer proxy keeps the producer from reconnecting.
		inner := zootest.NewProxy(t, servers)
		outer := zootest.NewProxy(t, inner.Addr())
		consumer, producer := coord.NewQueue[int](connect(t, servers), "/q", 9), coord.NewQueue[int](connect(t, outer.Addr()), "/q", 9)
		requireEmpty(t, consumer)
		dropped := inner.DropReply(func(op int32, _ string) bool {
			if op == zootest.OpMulti {
				outer.Partition()
			}
			return op == zootest.OpMulti
		})
		put := make(chan error, 1)
		go func() { put <- producer.Put(ctx, 7) }()
		testutil.RequireNoError(t, takeValue(t, consumer, 7).Ack(ctx))
		<-dropped
		if expire {
			inner.Expire()
		}
		outer.Heal()
		testutil.RequireNoError(t, <-put)
		requireEmpty(t, consumer)
	}
}

func TestQueueTakeAndAckSurviveLostReplies(t *testing.T) {
	t.Parallel()
	ctx, proxy := newTestContext(t), zootest.NewProxy(t, zootest.Start(t))
	q := coord.NewQueue[int](connect(t, proxy.Addr()), "/q", 1)
	testutil.RequireNoError(t, q.Put(ctx, 1))
	dropped := proxy.DropReply(isMulti)
	item := takeValue(t, q, 1)
	<-dropped
	dropped = proxy.DropReply(isMulti)
	testutil.RequireNoError(t, item.Ack(ctx))
	<-dropped
	testutil.RequireNoError(t, q.Put(ctx, 2))
	takeValue(t, q, 2)
}

func TestQueueToleratesOtherWriters(t *testing.T) {
	t.Parallel()
	ctx, z := newTestContext(t), connect(t, zootest.Start(t))
	q := coord.NewQueue[int](z, "/q", 9)
	_, err := z.Create(ctx, "/q/receipts/1000-dead", nil, zoo.Persistent, zoo.WithParents())
	testutil.RequireNoError(t, err)
	requireEmpty(t, q)
	var ops []zoo.Op
	for _, data := range []string{"{", "1", "2"} {
		ops = append(ops, zoo.CreateOp("/q/qn-", []byte(data), zoo.PersistentSequential))
	}
	paths, err := z.Multi(ctx, ops...)
	testutil.RequireNoError(t, err)
	bad, err := q.TryTake(ctx)
	if bad == nil || err == nil {
		t.Fatalf("undecodable item: %v, %v", bad, err)
	}
	testutil.RequireNoError(t, bad.Ack(ctx))
	testutil.RequireNoError(t, z.Delete(ctx, paths[1], zoo.AnyVersion))
	testutil.RequireNoError(t, takeValue(t, q, 2).Ack(ctx))
	testutil.RequireNoError(t, q.Put(ctx, 3))
	if left, _, err := z.Children(ctx, "/q/receipts"); err != nil || len(left) > 0 {
		t.Fatalf("receipts left: %v, %v", left, err)
	}
	testutil.RequireNoError(t, z.DeleteTree(ctx, "/q"))
	for i := range 5 {
		testutil.RequireNoError(t, q.Put(ctx, i))
	}
	takeValue(t, q, 0)
}

func TestQueueRequestsPerItem(t *testing.T) {
	t.Parallel()
	const items = 50
	ctx, proxy := newTestContext(t), zootest.NewProxy(t, zootest.Start(t))
	q := coord.NewQueue[int](connect(t, proxy.Addr()), "/q", items)
	for i := range items {
		testutil.RequireNoError(t, q.Put(ctx, i))
	}
	before := proxy.Requests()
	for i := range items {
		testutil.RequireNoError(t, takeValue(t, q, i).Ack(ctx))
	}
	after := proxy.Requests()
	if reads, writes := after.Reads-before.Reads, after.Writes-before.Writes; reads > 2*items+5 || writes > 2*items {
		t.Fatalf("%d reads and %d writes for %d items", reads, writes, items)
	}
}

// queueHistory checks puts and deliveries as they are reported.
type queueHistory struct {
	t     *testing.T
	mu    sync.Mutex
	put   []string
	nodes map[string]int // per value: 1 once delivered, plus 1 for each confirmed Ack
}

func (l *queueHistory) recordDelivery(value string, err error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.nodes[value] = max(l.nodes[value], 1)
	return err
}

func (l *queueHistory) consume(ctx context.Context, q *coord.Queue[string]) error {
	item, err := q.TryTake(ctx)
	if err != nil {
		return err
	}
	err = l.recordDelivery(item.Value, item.Ack(ctx))
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil {
		l.nodes[item.Value]++
	} else if !errors.Is(err, zoo.ErrSessionLost) {
		l.t.Error(err)
	}
	return nil
}

// One history covers these recipes together, since an ensemble is slow to start.
func TestQueueIDsAndBarrierHistory(t *testing.T) {
	t.Parallel()
	c := newChaos(t, 7, 3)
	ctx, cancel := context.WithTimeout(t.Context(), 2*testutil.Timeout)
	defer cancel()
	history, ids := &queueHistory{t: t, nodes: map[string]int{}}, &idHistory{}
	direct := connect(t, c.Servers)
	testutil.RequireNoError(t, coord.NewBarrier(direct, "/gate").Raise(ctx))
	c.Run(1, func(running context.Context, client int, z *zoo.Client) {
		var others sync.WaitGroup
		defer others.Wait()
		others.Go(func() {
			if err := coord.NewBarrier(z, "/gate").Wait(running); !errors.Is(err, context.Canceled) {
				t.Errorf("Wait at a raised barrier: %v", err)
			}
		})
		others.Go(func() { ids.recordIDs(running, t, client, coord.NewIDs(z, "/ids", 0)) })
		q := coord.NewQueue[string](z, "/q", 20)
		if client == 0 {
			others.Go(func() {
				if err := q.Consume(running, history.recordDelivery); !errors.Is(err, context.Canceled) {
					t.Errorf("Consume: %v", err)
				}
			})
		}
		for n := 0; running.Err() == nil; n++ {
			value := fmt.Sprint(client, "-", n)
			if err := q.Put(ctx, value); err == nil {
				history.mu.Lock()
				history.put = append(history.put, value)
				history.mu.Unlock()
			} else if !errors.Is(err, coord.ErrFull) {
				t.Error(err)
			}
			if err := history.consume(ctx, q); err != nil && !errors.Is(err, coord.ErrEmpty) {
				t.Error(err)
			}
			time.Sleep(2 * time.Millisecond)
		}
	})
	q := coord.NewQueue[string](direct, "/q", 20)
	testutil.WaitUntil(t, "a drained queue", func() bool {
		for err := error(nil); err == nil; {
			err = history.consume(ctx, q)
		}
		stat, _, err := direct.Exists(ctx, "/q")
		return err == nil && stat.NumChildren == 2
	})
	for _, value := range history.put {
		if n := history.nodes[value]; n != 1 && n != 2 {
			t.Errorf("item %s was lost or acknowledged twice: %d", value, n)
		}
	}
	// Only puts increment the version of the queue's node.
	stat, _, err := direct.Exists(ctx, "/q")
	testutil.RequireNoError(t, err)
	if n := len(history.put); n == 0 || len(history.nodes) != n || int(stat.Version) != n {
		t.Errorf("%d puts, %d stored, %d delivered", n, stat.Version, len(history.nodes))
	}
	t.Logf("%d items, %d ids", len(history.put), len(ids.ops))
	ids.check(t)
}
