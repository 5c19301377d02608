package coord_test

import (
	"context"
	"errors"
	"iter"
	"testing"
	"time"

	"github.com/usherlb/usher/coord"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

func (r *lockFixture) campaign(z *zoo.Client, id string) *coord.Term {
	r.t.Helper()
	term, err := coord.NewElection(z, lockPath).Campaign(r.ctx, id)
	testutil.RequireNoError(r.t, err)
	return term
}

func TestObserveYieldsEachLeader(t *testing.T) {
	testutil.SkipIfShort(t)
	r := newLockFixture(t, 10*time.Second)
	e := coord.NewElection(r.z, lockPath)
	if _, err := e.Leader(r.ctx); !errors.Is(err, coord.ErrNoLeader) {
		t.Fatalf("actual %v, expected ErrNoLeader", err)
	}
	next, stop := iter.Pull2(e.Observe(r.ctx))
	defer stop()
	requireLeader := func(id string) {
		t.Helper()
		if actual, err, _ := next(); actual != id || err != nil {
			t.Fatalf("observed %q, %v; expected %q", actual, err, id)
		}
	}
	requireLeader("")
	term := r.campaign(r.otherClient, "a")
	requireLeader("a")
	r.proxy.Expire()
	testutil.RequireNoError(t, term.Resign(r.ctx))
	requireLeader("")
	r.campaign(r.otherClient, "b")
	requireLeader("b")
	testutil.RequireNoError(t, r.z.Close())
	if _, err, _ := next(); !errors.Is(err, zoo.ErrClosed) {
		t.Fatalf("actual %v, expected ErrClosed", err)
	}
}

func TestShortPartitionKeepsLeadership(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	const timeout = 4 * time.Second
	for name, cut := range map[string]bool{"silence": false, "broken connection": true} {
		t.Run(name, func(t *testing.T) {
			r := newLockFixture(t, timeout)
			term := r.campaign(r.z, "a")
			time.Sleep(timeout * 6 / 10) // After this, the term depends on lease renewals.
			r.proxy.Partition()
			if cut {
				r.proxy.Cut()
			}
			time.Sleep(timeout * 32 / 100)
			r.proxy.Heal()
			time.Sleep(timeout / 2)
			testutil.RequireNoError(t, context.Cause(term.Context()))
			if id, err := coord.NewElection(r.otherClient, lockPath).Leader(r.ctx); id != "a" {
				t.Fatalf("the leader is %q, %v", id, err)
			}
		})
	}
}

func TestLeaderDoesNotResumeAfterAnOutage(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	server := zootest.StartServer(t)
	r := &lockFixture{t: t, ctx: newTestContext(t), z: connectWithTimeout(t, server.Addr(), 2*time.Second), otherClient: connect(t, server.Addr())}
	old := r.campaign(r.z, "a")
	server.Stop()
	r.waitForCause(old.Context(), zoo.ErrSessionLost)
	server.Restart() // with the old session and its node
	term := r.campaign(r.otherClient, "b")
	testutil.RequireNoError(t, old.Resign(r.ctx))
	if id, err := coord.NewElection(r.z, lockPath).Leader(r.ctx); id != "b" || term.Token() <= old.Token() {
		t.Fatalf("the leader is %q, %v, with token %d after %d", id, err, term.Token(), old.Token())
	}
}

func TestRunIfFirstRunsOnlyOnTheWinner(t *testing.T) {
	r := newLockFixture(t, 10*time.Second)
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	isLeader, err := coord.NewElection(r.z, lockPath).RunIfFirst(ctx, "a", func(task context.Context, _ int64) error {
		isLeader, err := coord.NewElection(r.otherClient, lockPath).RunIfFirst(r.ctx, "b", func(context.Context, int64) error {
			return errors.New("the loser's task ran")
		})
		if isLeader || err != nil {
			t.Errorf("the second candidate got %v, %v", isLeader, err)
		}
		cancel()
		<-task.Done()
		return task.Err()
	})
	if !isLeader || !errors.Is(err, context.Canceled) {
		t.Fatalf("the first candidate got %v, %v", isLeader, err)
	}
	r.waitForNodes(0)
}
