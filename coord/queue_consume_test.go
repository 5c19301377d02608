package coord_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/usherlb/usher/coord"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

// newFilledQueue returns the queue /q with the items 0 to n-1.
func newFilledQueue(t *testing.T, z *zoo.Client, n int) *coord.Queue[int] {
	t.Helper()
	q := coord.NewQueue[int](z, "/q", n)
	for i := range n {
		testutil.RequireNoError(t, q.Put(newTestContext(t), i))
	}
	return q
}

// consumeUntil returns the values that Consume delivers, up to last. It calls onValue with each.
func consumeUntil(t *testing.T, q *coord.Queue[int], last int, onValue func(int)) (actual []int) {
	t.Helper()
	ctx, stop := context.WithCancel(newTestContext(t))
	defer stop()
	err := q.Consume(ctx, func(value int, err error) error {
		actual = append(actual, value)
		onValue(value)
		if value == last {
			stop()
		}
		return err
	})
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("Consume, after %v: %v", actual, err)
	}
	return actual
}

func requireValues(t *testing.T, actual []int, expected ...int) {
	t.Helper()
	if !slices.Equal(actual, expected) {
		t.Fatalf("actual %v, expected %v", actual, expected)
	}
}

func TestConsumeCostsAWriteAndAReadPerItem(t *testing.T) {
	t.Parallel()
	const items = 50
	proxy := zootest.NewProxy(t, zootest.Start(t))
	q := newFilledQueue(t, connect(t, proxy.Addr()), items)
	before := proxy.Requests()
	actual := consumeUntil(t, q, items-1, func(int) {})
	after := proxy.Requests()
	if reads, writes := after.Reads-before.Reads, after.Writes-before.Writes; reads > items+5 || writes > items+2 {
		t.Errorf("%d reads and %d writes for %d items", reads, writes, items)
	}
	if len(actual) != items || !slices.IsSorted(actual) {
		t.Errorf("actual %v", actual)
	}
	requireEmpty(t, q)
}

func TestConsumeClaimsOneItemAndPrefersReleasedItems(t *testing.T) {
	t.Parallel()
	servers := zootest.Start(t)
	q, otherConsumer := newFilledQueue(t, connect(t, servers), 7), coord.NewQueue[int](connect(t, servers), "/q", 7)
	var held *coord.Item[int]
	actual := consumeUntil(t, q, 6, func(value int) {
		switch value {
		case 1:
			held = takeValue(t, otherConsumer, 2)
		case 4:
			testutil.RequireNoError(t, held.Release(newTestContext(t)))
		}
	})
	requireValues(t, actual, 0, 1, 3, 4, 2, 5, 6)
	requireEmpty(t, otherConsumer)
}

func TestConsumeSurvivesLostRepliesAndSessions(t *testing.T) {
	t.Parallel()
	proxy := zootest.NewProxy(t, zootest.Start(t))
	q := newFilledQueue(t, connect(t, proxy.Addr()), 5)
	var dropped <-chan struct{}
	expired := false
	actual := consumeUntil(t, q, 4, func(value int) {
		if value == 1 {
			dropped = proxy.DropReply(isMulti)
		} else if value == 3 && !expired {
			expired = true
			<-dropped
			proxy.Expire()
		}
	})
	requireValues(t, actual, 0, 1, 2, 3, 3, 4)
	requireEmpty(t, q)
}

func TestConsumeSeesChangesToItemsReadAhead(t *testing.T) {
	t.Parallel()
	ctx, z := newTestContext(t), connect(t, zootest.Start(t))
	q := newFilledQueue(t, z, 5)
	names, _, err := z.Children(ctx, "/q")
	testutil.RequireNoError(t, err)
	slices.Sort(names) // claims comes first
	actual := consumeUntil(t, q, 4, func(value int) {
		if value == 1 {
			_, err := z.Multi(ctx, zoo.SetOp("/q/"+names[3], []byte("20"), zoo.AnyVersion), zoo.DeleteOp("/q/"+names[4], zoo.AnyVersion))
			testutil.RequireNoError(t, err)
		}
	})
	requireValues(t, actual, 0, 1, 20, 4)
}

func TestConsumeReleasesWhatItsHandlerRefuses(t *testing.T) {
	t.Parallel()
	ctx, z := newTestContext(t), connect(t, zootest.Start(t))
	q := newFilledQueue(t, z, 2)
	var undecodable []error
	err := coord.NewQueue[string](z, "/q", 2).Consume(ctx, func(_ string, err error) error {
		undecodable = append(undecodable, err)
		if len(undecodable) == 1 {
			return nil
		}
		return err
	})
	if len(undecodable) != 2 || undecodable[0] == nil || err == nil || !errors.Is(err, undecodable[1]) {
		t.Fatalf("Consume = %v, after %v", err, undecodable)
	}
	takeValue(t, q, 1)
}
