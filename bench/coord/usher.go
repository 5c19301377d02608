//go:build linux

package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/usherlb/usher/coord"
	"github.com/usherlb/usher/zoo"
)

// holdTime is also in Recipes.java.
const holdTime = 20 * time.Microsecond

// usherExecutor executes jobs with package coord.
type usherExecutor struct {
	clients        []*zoo.Client
	guardedCounter atomic.Int64
}

// workLoop is one contender's work. It passes each operation's value to report, which returns false to stop.
type workLoop func(ctx context.Context, report func(value int64) bool) error

func newRepeatLoop(operate func(context.Context) (value int64, err error)) workLoop {
	return func(ctx context.Context, report func(int64) bool) error {
		for {
			value, err := operate(ctx)
			if err != nil {
				return err
			}
			proceed := report(value)
			if !proceed {
				return nil
			}
		}
	}
}

// newConsumeLoop returns a workLoop that ends once its last item is acknowledged.
func newConsumeLoop(q *coord.Queue[int64]) workLoop {
	return func(ctx context.Context, report func(int64) bool) error {
		running, stop := context.WithCancel(ctx)
		defer stop()
		err := q.Consume(running, func(value int64, err error) error {
			proceed := report(value)
			if !proceed {
				stop()
			}
			return err
		})
		if errors.Is(err, context.Canceled) {
			return ctx.Err()
		}
		return err
	}
}

func (u *usherExecutor) connect(ctx context.Context, servers string) error {
	errorLogger := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	for range sessionCount {
		z, err := zoo.Connect(servers, zoo.Config{Logger: errorLogger})
		if err != nil {
			return err
		}
		u.clients = append(u.clients, z)
		if _, _, err := z.Exists(ctx, "/"); err != nil {
			return err
		}
	}
	return nil
}

func (u *usherExecutor) close() {
	var closing sync.WaitGroup
	for _, z := range u.clients {
		closing.Go(func() { z.Close() })
	}
	closing.Wait()
}

// fillQueue serves both libraries, which share the item format. It writes in batches, as it is not timed.
func (u *usherExecutor) fillQueue(ctx context.Context, path string, n int64) error {
	const batchSize = 500
	z := u.clients[0]
	if _, err := z.Create(ctx, path, nil, zoo.Persistent); err != nil && !errors.Is(err, zoo.ErrNodeExists) {
		return err
	}
	ops := make([]zoo.Op, n)
	for i := range ops {
		ops[i] = zoo.CreateOp(path+"/qn-", []byte(strconv.Itoa(i)), zoo.PersistentSequential)
	}
	for batch := range slices.Chunk(ops, batchSize) {
		if _, err := z.Multi(ctx, batch...); err != nil {
			return err
		}
	}
	return nil
}

func (u *usherExecutor) execute(ctx context.Context, j job) (result, error) {
	var startedCount, completedCount atomic.Int64
	values := make([][]int64, j.contenders)
	loops, ctx := errgroup.WithContext(ctx)
	start := time.Now()
	for i, z := range u.clients[:j.contenders] {
		work := u.newLoop(j, z)
		reserveOperation := func() bool { return startedCount.Add(1) <= j.count }
		loops.Go(func() error {
			reserved := reserveOperation()
			if !reserved {
				return nil
			}
			return work(ctx, func(value int64) bool {
				values[i] = append(values[i], value)
				if time.Since(start) > j.window {
					return false
				}
				completedCount.Add(1)
				return reserveOperation()
			})
		})
	}
	err := loops.Wait()
	return result{float64(completedCount.Load()) / min(time.Since(start), j.window).Seconds(), slices.Concat(values...)}, err
}

func (u *usherExecutor) newLoop(j job, z *zoo.Client) workLoop {
	switch j.recipe {
	case "lock":
		return u.newLockLoop(coord.NewMutex(z, j.path))
	case "take":
		return newConsumeLoop(coord.NewQueue[int64](z, j.path, queueLimit))
	case "ids":
		return newRepeatLoop(coord.NewIDs(z, j.path, 1).Next)
	default:
		panic("unknown recipe " + j.recipe)
	}
}

func (u *usherExecutor) newLockLoop(m *coord.Mutex) workLoop {
	return newRepeatLoop(func(ctx context.Context) (int64, error) {
		handle, err := m.Lock(ctx)
		if err != nil {
			return 0, err
		}
		counterValue := u.guardedCounter.Load()
		// The spin gives a second holder time to read the same value.
		for start := time.Now(); time.Since(start) < holdTime; {
			continue
		}
		u.guardedCounter.Store(counterValue + 1)
		return counterValue, handle.Unlock(ctx)
	})
}
