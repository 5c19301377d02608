package coord_test

import (
	"context"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/usherlb/usher/coord"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo"
)

// lockHandle is a coord.LockHandle or a coord.Term.
type lockHandle interface {
	Context() context.Context
	Token() int64
}

type acquisition struct {
	path   string
	shared bool
	token  int64
}

// maxTokens holds the highest tokens granted so far.
type maxTokens struct{ exclusive, all int64 }

var increasingTokensModel = porcupine.Model{
	Init: func() any { return maxTokens{} },
	Step: func(state, _, output any) (bool, any) {
		f, g := state.(maxTokens), output.(acquisition)
		if g.shared {
			return g.token > f.exclusive, maxTokens{f.exclusive, max(f.all, g.token)}
		}
		return g.token > f.all, maxTokens{g.token, g.token}
	},
}

// lockHistory records the holders and the history of each lock.
type lockHistory struct {
	t     *testing.T
	start time.Time

	mu      sync.Mutex
	holders map[lockHandle]acquisition
	history map[string][]porcupine.Operation
}

// recordAcquire fails the test if a conflicting holder's context is still live. The exception is a session
// that the test expired on the server, which no client can detect in time.
func (l *lockHistory) recordAcquire(h lockHandle, g acquisition, called time.Time, expired func(lockHandle) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for other, o := range l.holders {
		if o.path == g.path && (!o.shared || !g.shared) && other.Context().Err() == nil && h.Context().Err() == nil && !expired(other) && !expired(h) {
			l.t.Errorf("%+v was granted while %+v was held", g, o)
		}
	}
	l.holders[h] = g
	if h.Context().Err() == nil && !expired(h) {
		// It is still held, so the grant can take effect at this instant, after all earlier ones.
		called = time.Now()
	}
	l.history[g.path] = append(l.history[g.path], porcupine.Operation{Call: int64(called.Sub(l.start)), Return: int64(time.Since(l.start)), Output: g})
}

func (l *lockHistory) recordRelease(h lockHandle) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.holders, h)
}

func TestLockHistoriesUnderFaults(t *testing.T) {
	t.Parallel()
	const seed = 7
	c := newChaos(t, seed, 4)
	l := &lockHistory{t: t, start: time.Now(), holders: map[lockHandle]acquisition{}, history: map[string][]porcupine.Operation{}}
	var sessions sync.Map // by lockHandle
	expired := func(h lockHandle) bool {
		session, _ := sessions.Load(h)
		return c.WasExpired(session.(int64))
	}
	recipes := []string{"/mutex", "/rw", "/election"}
	c.Run(2, func(ctx context.Context, client int, z *zoo.Client) {
		var contenders sync.WaitGroup
		defer contenders.Wait()
		for i, path := range recipes {
			random := rand.New(rand.NewPCG(seed, uint64(client*len(recipes)+i)))
			contenders.Go(func() {
				for ctx.Err() == nil {
					called, shared := time.Now(), path == "/rw" && random.IntN(2) == 0
					h, release, err := acquireLock(ctx, z, path, shared)
					if err != nil {
						if ctx.Err() == nil {
							t.Errorf("%s: %v", path, err)
						}
						return
					}
					status, _ := z.Status()
					sessions.Store(h, status.Session)
					l.recordAcquire(h, acquisition{path, shared, h.Token()}, called, expired)
					// A partitioned holder keeps the lock until its context ends.
					for stay := true; stay; stay = c.IsPartitioned(client) && h.Context().Err() == nil {
						time.Sleep(time.Duration(1+random.IntN(20)) * time.Millisecond)
					}
					l.recordRelease(h)
					if err := release(ctx); err != nil && ctx.Err() == nil {
						t.Errorf("%s: %v", path, err)
					}
				}
			})
		}
	})
	z := connect(t, c.Servers)
	for _, path := range recipes {
		history := l.history[path]
		t.Logf("%s: %d grants", path, len(history))
		if len(history) < len(c.Clients) || !porcupine.CheckOperations(increasingTokensModel, history) {
			t.Errorf("%s: too few grants, or tokens that do not increase: %v", path, history)
		}
		_, _, err := acquireLock(newTestContext(t), z, path, false) // An orphaned node would block it.
		testutil.RequireNoError(t, err)
	}
}

func acquireLock(ctx context.Context, z *zoo.Client, path string, shared bool) (lockHandle, func(context.Context) error, error) {
	lock := coord.NewMutex(z, path).Lock
	switch {
	case path == "/election":
		term, err := coord.NewElection(z, path).Campaign(ctx, "candidate")
		return term, term.Resign, err
	case shared:
		lock = coord.NewRWMutex(z, path).RLock
	case path == "/rw":
		lock = coord.NewRWMutex(z, path).Lock
	}
	lockHandle, err := lock(ctx)
	return lockHandle, lockHandle.Unlock, err
}
