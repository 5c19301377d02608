package coord_test

import (
	"log/slog"
	"testing"
	"time"

	"github.com/usherlb/usher/coord"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestRecipesRepairLostEvents(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	// A scenario returns a call that blocks on waiter, and one that releases it through other.
	type scenario func(t *testing.T, waiter, other *zoo.Client) (wait, release func() error)
	for name, setUp := range map[string]scenario{
		"mutex": func(t *testing.T, waiter, other *zoo.Client) (wait, release func() error) {
			lockHandle, err := coord.NewMutex(other, "/x").Lock(newTestContext(t))
			testutil.RequireNoError(t, err)
			return func() error {
				_, err := coord.NewMutex(waiter, "/x").Lock(newTestContext(t))
				return err
			}, func() error { return lockHandle.Unlock(newTestContext(t)) }
		},
		"barrier": func(t *testing.T, waiter, other *zoo.Client) (wait, release func() error) {
			barrier := coord.NewBarrier(other, "/x")
			testutil.RequireNoError(t, barrier.Raise(newTestContext(t)))
			return func() error { return coord.NewBarrier(waiter, "/x").Wait(newTestContext(t)) }, func() error { return barrier.Lower(newTestContext(t)) }
		},
		"queue": func(t *testing.T, waiter, other *zoo.Client) (wait, release func() error) {
			return func() error {
				_, err := coord.NewQueue[int](waiter, "/x", 10).Take(newTestContext(t))
				return err
			}, func() error { return coord.NewQueue[int](other, "/x", 10).Put(newTestContext(t), 1) }
		},
		"config": func(t *testing.T, waiter, other *zoo.Client) (wait, release func() error) {
			testutil.RequireNoError(t, coord.NewConfig(other, "/x").Set(newTestContext(t), map[string]string{"key": "1"}))
			return func() error {
					for values, err := range coord.NewConfig(waiter, "/x").Watch(newTestContext(t)) {
						if err != nil || values["key"] == "2" {
							return err
						}
					}
					return nil
				}, func() error {
					_, err := other.Set(newTestContext(t), "/x/key", []byte("2"), zoo.AnyVersion)
					return err
				}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			servers := zootest.Start(t)
			proxy := zootest.NewProxy(t, servers)
			proxy.DropEvents(true)
			waiter, err := zoo.Connect(proxy.Addr(), zoo.Config{ResyncInterval: 400 * time.Millisecond, Logger: slog.New(slog.DiscardHandler)})
			testutil.RequireNoError(t, err)
			defer waiter.Close()
			wait, release := setUp(t, waiter, connect(t, servers))
			result := make(chan error, 1)
			go func() { result <- wait() }()
			testutil.WaitUntil(t, "an idle waiter", func() bool {
				before := waiter.Stats()
				time.Sleep(100 * time.Millisecond)
				return before.Watches > 0 && before.InFlight == 0 && waiter.Stats() == before
			})
			testutil.RequireNoError(t, release())
			testutil.RequireNoError(t, <-result)
		})
	}
}

func TestThrottledUnlockReleasesTheLock(t *testing.T) {
	t.Parallel()
	servers := zootest.Start(t)
	ctx, proxy := newTestContext(t), zootest.NewProxy(t, servers)
	lockHandle, err := coord.NewMutex(connect(t, proxy.Addr()), "/locks/a").Lock(ctx)
	testutil.RequireNoError(t, err)
	const codeThrottled = -127
	remainingRejections := 3
	proxy.RejectRequests(func(op int32, _ string) int32 {
		if op != zootest.OpDelete || remainingRejections == 0 {
			return 0
		}
		remainingRejections--
		return codeThrottled
	})
	testutil.RequireNoError(t, lockHandle.Unlock(ctx))
	_, err = coord.NewMutex(connect(t, servers), "/locks/a").TryLock(ctx)
	testutil.RequireNoError(t, err)
}
