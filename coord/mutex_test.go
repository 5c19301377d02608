package coord_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/usherlb/usher/coord"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

const lockPath = "/locks/a"

// lockFixture is a client behind a proxy, and a second client that is connected directly.
type lockFixture struct {
	t              *testing.T
	ctx            context.Context
	proxy          *zootest.Proxy
	z, otherClient *zoo.Client
}

func newLockFixture(t *testing.T, timeout time.Duration) *lockFixture {
	t.Parallel()
	return newLockFixtureOn(t, zootest.Start(t), timeout)
}

func newLockFixtureOn(t *testing.T, servers string, timeout time.Duration) *lockFixture {
	proxy := zootest.NewProxy(t, servers)
	return &lockFixture{t, newTestContext(t), proxy, connectWithTimeout(t, proxy.Addr(), timeout), connectWithTimeout(t, servers, 10*time.Second)}
}

type lockFunc func(context.Context) (*coord.LockHandle, error)

func (r *lockFixture) acquire(lock lockFunc) *coord.LockHandle {
	r.t.Helper()
	lockHandle, err := lock(r.ctx)
	testutil.RequireNoError(r.t, err)
	return lockHandle
}

func (r *lockFixture) requireLocked(try lockFunc) {
	r.t.Helper()
	if _, err := try(r.ctx); !errors.Is(err, coord.ErrLocked) {
		r.t.Fatalf("actual %v, expected ErrLocked", err)
	}
}

// enqueue starts lock, and returns once the queue has n nodes.
func (r *lockFixture) enqueue(lock lockFunc, n int) func() *coord.LockHandle {
	r.t.Helper()
	var lockHandle *coord.LockHandle
	done := make(chan error, 1)
	go func() {
		var err error
		lockHandle, err = lock(r.ctx)
		done <- err
	}()
	r.waitForNodes(n)
	return func() *coord.LockHandle {
		r.t.Helper()
		testutil.RequireNoError(r.t, <-done)
		return lockHandle
	}
}

func (r *lockFixture) waitForNodes(n int) (names []string) {
	r.t.Helper()
	testutil.WaitUntil(r.t, "the expected number of contenders", func() bool {
		var err error
		names, _, err = r.otherClient.Children(r.ctx, lockPath)
		return (err == nil || errors.Is(err, zoo.ErrNoNode)) && len(names) == n
	})
	return names
}

func (r *lockFixture) waitForCause(ctx context.Context, cause error) {
	r.t.Helper()
	testutil.WaitUntil(r.t, "the lock's context ends", func() bool { return ctx.Err() != nil })
	if actual := context.Cause(ctx); !errors.Is(actual, cause) {
		r.t.Fatalf("ended by %v, expected %v", actual, cause)
	}
}

// checkFIFOOrder queues waiters behind a holder. Each can acquire the lock only if the queue is FIFO.
func (r *lockFixture) checkFIFOOrder(waiters int) {
	m := coord.NewMutex(r.z, lockPath)
	lockHandle := r.acquire(m.Lock)
	var pending []func() *coord.LockHandle
	for i := range waiters {
		pending = append(pending, r.enqueue(m.Lock, i+2))
	}
	for _, next := range pending {
		r.requireLocked(m.TryLock)
		testutil.RequireNoError(r.t, lockHandle.Unlock(r.ctx))
		r.waitForCause(lockHandle.Context(), context.Canceled)
		previous := lockHandle.Token()
		lockHandle = next()
		if lockHandle.Token() <= previous {
			r.t.Fatalf("token %d follows %d", lockHandle.Token(), previous)
		}
	}
	testutil.RequireNoError(r.t, lockHandle.Unlock(r.ctx))
	r.waitForNodes(0)
}

func TestMutexIsFair(t *testing.T) { newLockFixture(t, 10*time.Second).checkFIFOOrder(8) }

func TestMutexRefusesBadPaths(t *testing.T) {
	r := newLockFixture(t, sessionTimeout)
	for _, path := range []string{"", "a", "locks", "/a/", "/a//b"} {
		if _, err := coord.NewMutex(r.z, path).Lock(r.ctx); !errors.Is(err, zoo.ErrInvalidPath) {
			t.Errorf("%q: got %v", path, err)
		}
	}
}

func TestMutexIgnoresNestedLocks(t *testing.T) {
	r := newLockFixture(t, sessionTimeout)
	r.acquire(coord.NewMutex(r.z, lockPath+"/block-1").Lock)
	r.acquire(coord.NewMutex(r.z, lockPath).TryLock)
}

func TestUncontendedLockCostsThreeRequests(t *testing.T) {
	r := newLockFixture(t, 20*time.Second)
	_, err := r.otherClient.Create(r.ctx, lockPath, nil, zoo.Persistent, zoo.WithParents())
	testutil.RequireNoError(t, err)
	m := coord.NewMutex(r.z, lockPath)
	// A lock that is held for long on a loaded machine also watches its node, so one minimal cycle is sufficient.
	testutil.WaitUntil(t, "a create, a listing and a delete", func() bool {
		before := r.proxy.Requests()
		testutil.RequireNoError(t, r.acquire(m.Lock).Unlock(r.ctx))
		return r.proxy.Requests() == zootest.Requests{Reads: before.Reads + 1, Writes: before.Writes + 2}
	})
}

func TestTryAndCancelLeaveNoNode(t *testing.T) {
	testutil.SkipIfShort(t)
	r := newLockFixture(t, 10*time.Second)
	lockHandle := r.acquire(coord.NewMutex(r.otherClient, lockPath).Lock)
	m := coord.NewMutex(r.z, lockPath)
	r.requireLocked(m.TryLock)
	r.waitForNodes(1)

	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	cancelled := r.enqueue(func(context.Context) (*coord.LockHandle, error) {
		if _, err := m.Lock(ctx); !errors.Is(err, context.Canceled) {
			return nil, errors.Join(errors.New("the wait was not cancelled"), err)
		}
		return nil, nil
	}, 2)
	last := r.enqueue(m.Lock, 3)
	r.proxy.Partition()
	cancel()
	cancelled()
	r.proxy.Heal()
	r.waitForNodes(2)

	testutil.RequireNoError(t, lockHandle.Unlock(r.ctx))
	ended := last()
	_ = ended.Unlock(ctx) // It releases the lock although ctx is cancelled.
	r.waitForNodes(0)
}

func TestLockSurvivesLostReplies(t *testing.T) {
	r := newLockFixture(t, 10*time.Second)
	_, err := r.otherClient.Create(r.ctx, lockPath, nil, zoo.Persistent, zoo.WithParents())
	testutil.RequireNoError(t, err)
	created := r.proxy.DropReply(func(op int32, _ string) bool { return op == zootest.OpCreate })
	deleted := r.proxy.DropReply(func(op int32, _ string) bool { return op == zootest.OpDelete })
	lockHandle := r.acquire(coord.NewMutex(r.z, lockPath).Lock)
	<-created
	r.waitForNodes(1)
	testutil.RequireNoError(t, lockHandle.Unlock(r.ctx))
	<-deleted
	r.waitForNodes(0)
}

func TestPartitionedHolderIsCancelledFirstAndFenced(t *testing.T) {
	testutil.SkipIfShort(t)
	r := newLockFixture(t, sessionTimeout)
	old := r.acquire(coord.NewMutex(r.z, lockPath).Lock)
	next := r.enqueue(coord.NewMutex(r.otherClient, lockPath).Lock, 2)
	r.proxy.Partition()
	successor := next()
	if cause := context.Cause(old.Context()); !errors.Is(cause, zoo.ErrSessionLost) {
		t.Fatalf("when the successor acquired, the holder's context had the cause %v", cause)
	}
	if old.Token() >= successor.Token() {
		t.Fatalf("token %d follows %d", successor.Token(), old.Token())
	}
	r.proxy.Heal()
	testutil.RequireNoError(t, old.Unlock(r.ctx))
	r.requireLocked(coord.NewMutex(r.z, lockPath).TryLock)
	testutil.RequireNoError(t, successor.Context().Err())
}

// A server without a quorum still responds, but acknowledges no write.
func TestLeaseExpiresWithoutCommittedWrites(t *testing.T) {
	testutil.SkipIfShort(t)
	r := newLockFixture(t, sessionTimeout)
	lockHandle := r.acquire(coord.NewMutex(r.z, lockPath).Lock)
	session, _ := r.z.Status()
	for range 1000 { // more than the client can retry within a timeout
		r.proxy.DropReply(func(op int32, _ string) bool { return op == zootest.OpMulti && lockHandle.Context().Err() == nil })
	}
	r.waitForCause(lockHandle.Context(), zoo.ErrSessionLost)
	r.acquire(coord.NewMutex(r.otherClient, lockPath).Lock) // without an Unlock
	if now, _ := r.z.Status(); now.Session != session.Session {
		t.Fatal("the session ended, so the lease was not what released the lock")
	}
}

func TestLockContextEndsWithItsNodeOrClient(t *testing.T) {
	r := newLockFixture(t, 10*time.Second)
	m := coord.NewMutex(r.z, lockPath)
	lockHandle := r.acquire(m.Lock)
	testutil.RequireNoError(t, r.otherClient.Delete(r.ctx, lockPath+"/"+r.waitForNodes(1)[0], zoo.AnyVersion))
	r.waitForCause(lockHandle.Context(), zoo.ErrNoNode)

	lockHandle = r.acquire(m.Lock)
	testutil.RequireNoError(t, r.z.Close())
	r.waitForCause(lockHandle.Context(), zoo.ErrClosed)
	testutil.RequireNoError(t, lockHandle.Unlock(r.ctx))
}

func TestWaiterRejoinsAfterExpiry(t *testing.T) {
	r := newLockFixture(t, sessionTimeout)
	lockHandle := r.acquire(coord.NewMutex(r.otherClient, lockPath).Lock)
	next := r.enqueue(coord.NewMutex(r.z, lockPath).Lock, 2)
	r.proxy.Expire()
	r.waitForNodes(2)
	testutil.RequireNoError(t, lockHandle.Unlock(r.ctx))
	testutil.RequireNoError(t, next().Context().Err())
}

func TestReadersShareAndWaitForEarlierWriters(t *testing.T) {
	r := newLockFixture(t, 10*time.Second)
	rw := coord.NewRWMutex(r.z, lockPath)
	first, second := r.acquire(rw.RLock), r.acquire(rw.TryRLock)
	r.requireLocked(rw.TryLock)
	r.waitForNodes(2)
	nextWriter := r.enqueue(rw.Lock, 3)
	r.requireLocked(rw.TryRLock)
	r.waitForNodes(3)
	third, fourth := r.enqueue(rw.RLock, 4), r.enqueue(rw.RLock, 5)
	testutil.RequireNoError(t, second.Unlock(r.ctx))
	testutil.RequireNoError(t, first.Unlock(r.ctx))
	writer := nextWriter()
	testutil.RequireNoError(t, writer.Unlock(r.ctx))
	if before, after := max(first.Token(), second.Token()), min(third().Token(), fourth().Token()); writer.Token() <= before || after <= writer.Token() {
		t.Fatalf("tokens %d, %d, %d do not increase", before, writer.Token(), after)
	}
}
