package coord

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/usherlb/usher/zoo"
)

// watchDelay is how long a lock is held before its node is watched. Shorter holds save that read.
const watchDelay = 100 * time.Millisecond

// bestEffortUnlockTimeout is how long unlockBestEffort waits for the node's deletion.
const bestEffortUnlockTimeout = 500 * time.Millisecond

// errReleased is the cause of a LockHandle's context after Unlock.
var errReleased = fmt.Errorf("coord: released: %w", context.Canceled)

// LockHandle is an acquired lock. It is safe for concurrent use.
type LockHandle struct {
	z       *zoo.Client
	session int64
	node    string
	token   int64

	ctx       context.Context
	cancel    context.CancelCauseFunc
	watchDone chan struct{} // closed when watchNode returns
}

// Context returns a context that ends at Unlock or when the lock may have been lost, before a
// successor can acquire it. After a loss, [context.Cause] wraps [zoo.ErrSessionLost],
// [zoo.ErrClosed] or, if another client deleted the holder's node, [zoo.ErrNoNode].
//
// A paused process cannot see its context end. Only Token protects against that.
func (h *LockHandle) Context() context.Context { return h.ctx }

// Token returns a fencing token, greater than that of every earlier holder that this one excludes. Send it with
// each write, and have the protected resource reject a token lower than the highest that it has seen.
func (h *LockHandle) Token() int64 { return h.token }

// LeaseDeadline returns when Context ends unless the lease is renewed, and a channel that closes
// when the deadline moves. A watchdog process can enforce it while this one is paused.
func (h *LockHandle) LeaseDeadline() (deadline time.Time, extended <-chan struct{}) {
	return h.z.LeaseDeadline(h.session)
}

// Unlock cancels Context and releases the lock. If ctx ends first or the server returns an error, the
// release continues in the background. Unlocking again, or after a loss, has no effect.
func (h *LockHandle) Unlock(ctx context.Context) error {
	if h.watchDone != nil { // It is nil if the lease never started.
		h.cancel(errReleased)
		defer func() { <-h.watchDone }()
	}
	return h.z.Discard(ctx, h.session, h.node)
}

// unlockBestEffort is Unlock for a call that has another result to return, and whose ctx may have ended.
func (h *LockHandle) unlockBestEffort(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), bestEffortUnlockTimeout)
	defer cancel()
	_ = h.Unlock(ctx) // The deletion continues in the background.
}

func (h *LockHandle) startLease(ctx context.Context) (err error) {
	h.ctx, h.cancel, err = h.z.Lease(ctx, h.session)
	if err != nil {
		return err
	}
	h.watchDone = make(chan struct{})
	go h.watchNode()
	return nil
}

// watchNode cancels the context if the lock's node is deleted. It also deletes the node after the lease
// has expired, because the node would block the waiters if the session survived.
func (h *LockHandle) watchNode() {
	defer close(h.watchDone)
	select {
	case <-h.ctx.Done():
	case <-time.After(watchDelay):
		ctx := zoo.InSession(h.ctx, h.session)
		h.cancel(waitUntil(ctx, h.z, func(w *zoo.Watches) (bool, error) {
			_, remains, err := w.Remains(ctx, h.node)
			if err == nil && !remains {
				err = fmt.Errorf("coord: %q was deleted: %w", h.node, zoo.ErrNoNode)
			}
			return false, err
		}))
	}
	if !errors.Is(context.Cause(h.ctx), errReleased) {
		_ = h.z.Discard(h.ctx, h.session, h.node) // h.ctx has ended, so this only starts the removal
	}
}
