package coord_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/usherlb/usher/coord"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestCompetingConsumersWasteNoWrites(t *testing.T) {
	t.Parallel()
	const items, consumers = 320, 8
	servers := zootest.Start(t)
	proxy := zootest.NewProxy(t, servers)
	q := newFilledQueue(t, connectWithTimeout(t, servers, longSessionTimeout), items)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	// The consumers run in lockstep, so that all of them claim an item simultaneously.
	rounds := make([]sync.WaitGroup, items/consumers)
	for i := range rounds {
		rounds[i].Add(consumers)
	}
	actual := make([][]int, consumers)
	var running sync.WaitGroup
	var before atomic.Pointer[zootest.Requests]
	for i := range consumers {
		otherConsumer := coord.NewQueue[int](connectWithTimeout(t, proxy.Addr(), longSessionTimeout), "/q", items)
		running.Go(func() {
			err := otherConsumer.Consume(ctx, func(value int, err error) error {
				round := len(actual[i])
				actual[i] = append(actual[i], value)
				if round == len(rounds) {
					return errors.New("more items than were put")
				}
				rounds[round].Done()
				rounds[round].Wait()
				now := proxy.Requests()
				before.CompareAndSwap(nil, &now)
				if round == len(rounds)-1 {
					stop()
				}
				return err
			})
			if !errors.Is(err, context.Canceled) {
				t.Error(err)
			}
		})
	}
	running.Wait()
	after := proxy.Requests()
	reads, writes := after.Reads-before.Load().Reads, after.Writes-before.Load().Writes
	t.Logf("%d reads and %d writes for %d items", reads, writes, items)
	if reads > 2*items+consumers || writes > items+2*consumers {
		t.Error("too many reads or writes per item")
	}
	for i, values := range actual {
		for round, value := range values {
			if value/consumers != round {
				t.Fatalf("consumer %d got %v", i, values)
			}
		}
	}
	if all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(actual...)))); len(all) != items {
		t.Errorf("%d distinct items of %d", len(all), items)
	}
	requireEmpty(t, q)
}

// Each consumer keeps the one item that it gets, so a skipped item leaves one consumer waiting.
func TestEveryWaitingConsumerGetsAnItem(t *testing.T) {
	t.Parallel()
	const consumers = 12
	ctx, z := newTestContext(t), connectWithTimeout(t, zootest.Start(t), longSessionTimeout)
	q := coord.NewQueue[int](z, "/q", consumers)
	actual := make([]int, consumers)
	var waiting sync.WaitGroup
	for i := range consumers {
		waiting.Go(func() {
			item, err := q.Take(ctx)
			if err == nil && i%2 == 0 {
				err = item.Release(ctx)
				if err == nil {
					item, err = q.Take(ctx)
				}
			}
			if err != nil {
				t.Error(err)
				return
			}
			actual[i] = item.Value
		})
	}
	expected := make([]int, consumers)
	for i := range expected {
		expected[i] = i
		testutil.RequireNoError(t, q.Put(ctx, i))
	}
	waiting.Wait()
	slices.Sort(actual)
	requireValues(t, actual, expected...)
	requireEmpty(t, q)
}

// A seeded mix of calls by several clients must behave like an in-memory list.
func TestQueueMatchesModel(t *testing.T) {
	t.Parallel()
	servers, random := zootest.Start(t), rand.New(rand.NewPCG(1, 2))
	z := connectWithTimeout(t, servers, longSessionTimeout)
	queues := []*coord.Queue[int]{coord.NewQueue[int](z, "/q", 999), coord.NewQueue[int](connectWithTimeout(t, servers, longSessionTimeout), "/q", 999)}
	var free []int
	var held []*coord.Item[int]
	for step := range 600 {
		ctx, q := newTestContext(t), queues[random.IntN(len(queues))]
		switch action := random.IntN(10); {
		case action < 3:
			testutil.RequireNoError(t, q.Put(ctx, step))
			free = append(free, step)
		case action == 3 && step > 20: // a gap in the sequence numbers
			gap, err := z.Multi(ctx, zoo.CreateOp("/q/qn-", nil, zoo.PersistentSequential))
			testutil.RequireNoError(t, err)
			testutil.RequireNoError(t, z.Delete(ctx, gap[0], zoo.AnyVersion))
		case action < 7 && len(free) == 0:
			requireEmpty(t, q)
		case action < 7:
			held, free = append(held, takeValue(t, q, free[0])), free[1:]
		case len(held) > 0:
			i := random.IntN(len(held))
			if action == 7 {
				testutil.RequireNoError(t, held[i].Release(ctx))
				free = slices.Sorted(slices.Values(append(free, held[i].Value)))
			} else {
				testutil.RequireNoError(t, held[i].Ack(ctx))
			}
			held = slices.Delete(held, i, i+1)
		}
	}
}

func TestQueueReportsChangedClaimsAndRecovers(t *testing.T) {
	t.Parallel()
	ctx, z := newTestContext(t), connectWithTimeout(t, zootest.Start(t), longSessionTimeout)
	q := newFilledQueue(t, z, 3)
	testutil.RequireNoError(t, takeValue(t, q, 0).Ack(ctx))
	takeValue(t, q, 1)
	_, err := z.Multi(ctx, zoo.CreateOp("/q/claims/x", nil, zoo.Persistent), zoo.DeleteOp("/q/claims/x", zoo.AnyVersion))
	testutil.RequireNoError(t, err)
	if item, err := q.TryTake(ctx); err == nil || !strings.Contains(err.Error(), "delete it") {
		t.Fatalf("TryTake = %+v, %v", item, err)
	}
	testutil.RequireNoError(t, z.DeleteTree(ctx, "/q/claims"))
	takeValue(t, q, 1)
	takeValue(t, q, 2)
}

// startWithUsedClaimNumbers returns a client of a server on which the claims directory of the empty queue /q has consumed
// usedNumbers sequence numbers, and has a range of rangeLength items from item 0.
func startWithUsedClaimNumbers(t *testing.T, usedNumbers, rangeLength uint32) *zoo.Client {
	ctx, dir := newTestContext(t), t.TempDir()
	servers, stop := serveFromDir(t, dir)
	z := connectWithTimeout(t, servers, longSessionTimeout)
	sentinelPath := fmt.Sprintf("/q/claims/taken_a_%d_%d", -int64(usedNumbers), usedNumbers+2*rangeLength)
	_, err := z.Create(ctx, sentinelPath, nil, zoo.Persistent, zoo.WithParents())
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, z.Close())
	stop()
	setStoredSequence(t, dir, "/q/claims", usedNumbers)

	servers, stop = serveFromDir(t, dir)
	t.Cleanup(stop)
	return connectWithTimeout(t, servers, longSessionTimeout)
}

func TestQueueRenewsClaimsBeforeTheirNumbersRunOut(t *testing.T) {
	t.Parallel()
	const usedNumbers = math.MaxInt32/2 - 2
	z := startWithUsedClaimNumbers(t, usedNumbers, 0)
	ctx, q := newTestContext(t), coord.NewQueue[int](z, "/q", 3)
	take := func(value int) (_ *coord.Item[int], renewed bool) {
		testutil.RequireNoError(t, q.Put(ctx, value))
		item := takeValue(t, q, value)
		stat, _, err := z.Exists(ctx, "/q/claims")
		testutil.RequireNoError(t, err)
		return item, uint32(stat.Cversion) < usedNumbers
	}
	first, _ := take(0)
	second, renewed := take(1)
	if renewed {
		t.Fatal("renewed with an item in progress")
	}
	testutil.RequireNoError(t, first.Ack(ctx))
	testutil.RequireNoError(t, second.Ack(ctx))
	if _, renewed := take(2); !renewed {
		t.Fatal("not renewed")
	}
	requireEmpty(t, q)
}

func TestBusyQueueSurvivesClaimNumberExhaustion(t *testing.T) {
	t.Parallel()
	z := startWithUsedClaimNumbers(t, coord.LastClaimNumber-8, 3) // The directories consume item numbers 0 and 1.
	ctx, q := newTestContext(t), coord.NewQueue[int](z, "/q", 3)
	testutil.RequireNoError(t, q.Put(ctx, 0))
	held := takeValue(t, q, 0)
	testutil.RequireNoError(t, q.Put(ctx, 1))
	testutil.RequireNoError(t, takeValue(t, q, 1).Release(ctx))
	testutil.RequireNoError(t, q.Put(ctx, 2))
	if item, err := q.TryTake(ctx); !errors.Is(err, coord.ErrEmpty) || !strings.Contains(err.Error(), "in progress") {
		t.Fatalf("TryTake = %+v, %v", item, err)
	}
	var waiting sync.WaitGroup
	defer waiting.Wait()
	waiting.Go(func() {
		for _, expected := range []int{1, 2} {
			if item, err := q.Take(ctx); err != nil || item.Value != expected {
				t.Errorf("Take = %+v, %v; expected %d", item, err, expected)
			}
		}
	})
	testutil.RequireNoError(t, held.Ack(ctx))
	waiting.Wait()
	requireEmpty(t, q)
}
