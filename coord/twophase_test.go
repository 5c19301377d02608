package coord_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/usherlb/usher/coord"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

// journal is a participant's durable state. It votes no if the transaction's value equals its name.
type journal struct {
	t      *testing.T
	name   string
	mu     sync.Mutex
	states map[string]string
}

func newJournal(t *testing.T, name string) *journal {
	return &journal{t: t, name: name, states: map[string]string{}}
}

func (l *journal) transition(id, to string, from ...string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if slices.Contains(from, l.states[id]) {
		l.states[id] = to
		return nil
	}
	l.t.Errorf("%s: %s went from %q to %q", l.name, id, l.states[id], to)
	return nil
}

func (l *journal) Prepare(_ context.Context, id, noVoter string) error {
	if noVoter == l.name {
		return errors.New("no")
	}
	return l.transition(id, "prepared", "")
}

func (l *journal) Commit(_ context.Context, id string) error {
	return l.transition(id, "committed", "prepared", "committed")
}

func (l *journal) Abort(_ context.Context, id string) error {
	return l.transition(id, "aborted", "", "prepared", "aborted")
}

// participate serves r until the test ends or stop is called.
func participate(t *testing.T, z *zoo.Client, name string, r coord.Resource[string]) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := coord.NewTwoPhase[string](z, "/tx").Participate(ctx, name, r); ctx.Err() == nil && !errors.Is(err, zoo.ErrClosed) {
			t.Error(err)
		}
	})
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

// checkOutcomes waits for the clean-up, then compares the journals with each other and with what Run returned.
func checkOutcomes(t *testing.T, z *zoo.Client, results map[string]error, journals ...*journal) (commits int) {
	t.Helper()
	testutil.WaitUntil(t, "the clean-up", func() bool {
		testutil.RequireNoError(t, z.Sync(t.Context(), "/"))
		ids, _, err := z.Children(t.Context(), "/tx")
		return err == nil && len(ids) == 0
	})
	committed := map[string]int{}
	for _, l := range journals {
		l.mu.Lock()
		for id, state := range l.states {
			if state == "committed" {
				committed[id]++
			} else if state != "aborted" {
				t.Errorf("%s left %s %s", l.name, id, state)
			}
		}
		l.mu.Unlock()
	}
	for id, n := range committed {
		if n != len(journals) {
			t.Errorf("%s is split: %d of %d committed", id, n, len(journals))
		}
	}
	for id, err := range results {
		if !errors.Is(err, zoo.ErrUnknownOutcome) && (err == nil) != (committed[id] > 0) {
			t.Errorf("%s: Run returned %v, and %d committed", id, err, committed[id])
		}
	}
	return len(committed)
}

func TestTwoPhaseOutcomes(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	z, a, b := connect(t, zootest.Start(t)), newJournal(t, "a"), newJournal(t, "b")
	participate(t, z, "a", a)
	participate(t, z, "b", b)
	txs, results := coord.NewTwoPhase[string](z, "/tx"), map[string]error{}
	run := func(ctx context.Context, expected error, noVoter string, names ...string) {
		id, err := txs.Run(ctx, noVoter, names...)
		results[id] = err
		if !errors.Is(err, expected) {
			t.Errorf("Run(%q, %q) = %v, expected %v", noVoter, names, err, expected)
		}
	}
	run(newTestContext(t), nil, "", "a", "b")
	run(newTestContext(t), coord.ErrAborted, "b", "a", "b")
	run(newTestContext(t), zoo.ErrInvalidPath, "", "a", "x/y")
	shortCtx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	run(shortCtx, coord.ErrAborted, "", "a", "b", "absent")
	checkOutcomes(t, z, results, a, b)
}

// killAtWrite returns a client that is killed once its nth write has reached the server.
func killAtWrite(t *testing.T, servers string, n int32) (z *zoo.Client, dead <-chan struct{}) {
	proxy := zootest.NewProxy(t, servers)
	z = connect(t, proxy.Addr())
	var writes atomic.Int32
	dropped := proxy.DropReply(func(op int32, _ string) bool {
		return (op == zootest.OpCreate || op == zootest.OpSetData || op == zootest.OpDelete || op == zootest.OpMulti) && writes.Add(1) == n
	})
	done := make(chan struct{})
	go func() {
		defer close(done)
		select {
		case <-dropped:
			proxy.Partition()
			proxy.Expire()
			z.Close()
		case <-t.Context().Done():
		}
	}()
	t.Cleanup(func() { <-done })
	return z, done
}

func TestTwoPhaseWithAKillAfterEachStep(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	for killedRole, steps := range map[string][]string{
		"coordinator": {"begin", "decide", "leave"},
		"participant": {"join", "vote", "acknowledge"},
	} {
		for i, step := range steps {
			for _, noVoter := range []string{"nobody", "a"} {
				t.Run(fmt.Sprintf("%s/%s/%s refuses", killedRole, step, noVoter), func(t *testing.T) {
					t.Parallel()
					ctx, servers := newTestContext(t), zootest.Start(t)
					z, a, b := connect(t, servers), newJournal(t, "a"), newJournal(t, "b")
					_, err := z.Create(ctx, "/tx", nil, zoo.Persistent)
					testutil.RequireNoError(t, err)
					failing, dead := killAtWrite(t, servers, int32(i+1))
					coordinator, host := failing, z
					if killedRole == "participant" {
						coordinator, host = z, failing
					}
					stop := participate(t, host, "a", a)
					participate(t, z, "b", b)
					id, err := coord.NewTwoPhase[string](coordinator, "/tx").Run(ctx, noVoter, "a", "b")
					select {
					case <-dead:
					case <-ctx.Done():
						t.Fatalf("the step was not reached; Run returned %v", err)
					}
					if killedRole == "participant" {
						stop()
						participate(t, z, "a", a)
					}
					commits := checkOutcomes(t, z, map[string]error{id: err}, a, b)
					if noVoter == "a" && commits != 0 || noVoter != "a" && i > 0 && commits != 1 {
						t.Errorf("%d commits; Run returned %v", commits, err)
					}
				})
			}
		}
	}
}

type failingCommit struct{ *journal }

var errDiskFull = errors.New("disk full")

func (failingCommit) Commit(context.Context, string) error { return errDiskFull }

func TestTwoPhaseKeepsTheDecisionForAYesVoter(t *testing.T) {
	t.Parallel()
	ctx, z, a, b := newTestContext(t), connect(t, zootest.Start(t)), newJournal(t, "a"), newJournal(t, "b")
	txs := coord.NewTwoPhase[string](z, "/tx")
	participate(t, z, "b", b)
	failed := make(chan error, 1)
	go func() { failed <- txs.Participate(ctx, "a", failingCommit{a}) }()
	id, err := txs.Run(ctx, "", "a", "b")
	testutil.RequireNoError(t, err)
	if err := <-failed; !errors.Is(err, errDiskFull) {
		t.Fatal(err)
	}
	participate(t, z, "a", a)
	checkOutcomes(t, z, map[string]error{id: nil}, a, b)
}

func TestTwoPhaseHistory(t *testing.T) {
	t.Parallel()
	c := newChaos(t, 12, 3)
	journals, results := []*journal{newJournal(t, "a"), newJournal(t, "b")}, map[string]error{}
	for i, l := range journals {
		participate(t, c.Clients[i], l.name, l)
	}
	c.Run(1, func(ctx context.Context, client int, z *zoo.Client) {
		for n := 0; client == len(journals) && ctx.Err() == nil; n++ {
			ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
			id, err := coord.NewTwoPhase[string](z, "/tx").Run(ctx, []string{"", "", "a", "b"}[n%4], "a", "b")
			cancel()
			results[id] = err
			time.Sleep(5 * time.Millisecond)
		}
	})
	commits := checkOutcomes(t, connect(t, c.Servers), results, journals...)
	t.Logf("%d of %d committed", commits, len(results))
	if commits == 0 {
		t.Fail()
	}
}
