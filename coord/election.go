package coord

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"path"
	"time"

	"github.com/usherlb/usher/zoo"
)

// ErrNoLeader means that an election has no candidates.
var ErrNoLeader = errors.New("coord: there is no leader")

// Election elects one leader among candidates, in order of arrival. It interoperates with Curator's LeaderLatch.
type Election struct{ queue lockQueue }

// NewElection returns the election at path.
func NewElection(z *zoo.Client, path string) *Election { return &Election{lockQueue{z, path}} }

// Term is one period of leadership.
type Term struct{ handle *LockHandle }

// Context ends at Resign or when leadership may have been lost, as [LockHandle.Context] does.
func (t *Term) Context() context.Context { return t.handle.Context() }

// Token returns a fencing token, greater than that of every earlier term. See [LockHandle.Token].
func (t *Term) Token() int64 { return t.handle.Token() }

// LeaseDeadline is like [LockHandle.LeaseDeadline].
func (t *Term) LeaseDeadline() (deadline time.Time, extended <-chan struct{}) {
	return t.handle.LeaseDeadline()
}

// Resign ends the term, as [LockHandle.Unlock] releases a lock.
func (t *Term) Resign(ctx context.Context) error { return t.handle.Unlock(ctx) }

// Campaign waits until this candidate is the leader. Observers see it as id. ctx bounds the wait, not the term.
func (e *Election) Campaign(ctx context.Context, id string) (*Term, error) {
	return e.acquireTerm(ctx, lockRequest{lockType: leaderLock, data: []byte(id)})
}

// TryCampaign is Campaign that fails with [ErrLocked] rather than wait for another candidate.
func (e *Election) TryCampaign(ctx context.Context, id string) (*Term, error) {
	return e.acquireTerm(ctx, lockRequest{lockType: leaderLock, data: []byte(id), isNonBlocking: true})
}

func (e *Election) acquireTerm(ctx context.Context, request lockRequest) (*Term, error) {
	lockHandle, err := e.queue.acquire(ctx, request)
	if err != nil {
		return nil, err
	}
	return &Term{lockHandle}, nil
}

// RunIfFirst runs task as the leader and then resigns or, if there is an earlier candidate,
// returns false immediately. The task's context ends with ctx or the term. No state is kept: a
// caller that arrives after the leader has finished is elected too.
func (e *Election) RunIfFirst(ctx context.Context, id string, task func(ctx context.Context, token int64) error) (isLeader bool, err error) {
	lockHandle, err := e.queue.acquire(ctx, lockRequest{lockType: leaderLock, data: []byte(id), isNonBlocking: true})
	if errors.Is(err, ErrLocked) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	defer lockHandle.unlockBestEffort(ctx)
	taskCtx, cancel := context.WithCancelCause(lockHandle.Context())
	defer cancel(nil)
	defer context.AfterFunc(ctx, func() { cancel(context.Cause(ctx)) })()
	return true, task(taskCtx, lockHandle.Token())
}

// Leader returns the id of the first candidate, or [ErrNoLeader]. A candidate without an id is identified by its
// node's name. The result is for discovery: only a [Term] entitles a process to act as the leader.
func (e *Election) Leader(ctx context.Context) (string, error) {
	id, err := e.getFirstCandidate(ctx, e.queue.z.Children)
	if err == nil && id == "" {
		err = ErrNoLeader
	}
	return id, err
}

// Observe yields the leader's id immediately, and again whenever it changes; "" means that there is none. It
// continues across lost sessions, and a slow consumer gets the latest id. An error ends the sequence.
func (e *Election) Observe(ctx context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		var last *string
		err := waitUntil(ctx, e.queue.z, func(w *zoo.Watches) (bool, error) {
			id, err := e.getFirstCandidate(ctx, w.Children)
			if err != nil || last != nil && *last == id {
				return false, err
			}
			last = &id
			return !yield(id, nil), nil
		})
		if err != nil {
			yield("", err)
		}
	}
}

// getFirstCandidate returns the id of the first candidate that list finds, or "".
func (e *Election) getFirstCandidate(ctx context.Context, list listFunc) (string, error) {
	for {
		var names []string
		err := readLatest(ctx, e.queue.z, e.queue.path, func() (err error) {
			names, _, err = list(ctx, e.queue.path)
			return err
		})
		if err != nil && !errors.Is(err, zoo.ErrNoNode) {
			return "", err
		}
		candidates, err := e.queue.sortContenders(ctx, names)
		if err != nil || len(candidates) == 0 {
			return "", err
		}
		id, _, err := e.queue.z.Get(ctx, path.Join(e.queue.path, candidates[0].name))
		if err == nil {
			return cmp.Or(string(id), candidates[0].name), nil
		}
		if !errors.Is(err, zoo.ErrNoNode) {
			return "", err
		}
	}
}
