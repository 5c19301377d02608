package zoo

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/usherlb/usher/zoo/internal/driver"
)

var errLeaseExpired = fmt.Errorf("the quorum has not confirmed the session in time, so assume that the %w", ErrSessionLost)

// Lease returns a context that ends before the ensemble can expire session (see Status.Session), and therefore
// before its ephemeral nodes can be deleted. The cause then wraps ErrSessionLost or ErrClosed. The context keeps
// the values of ctx but ignores its cancellation; call release when it is no longer needed.
//
// Just after a write, Lease needs no round trip. While a client has leases, however
// many, it makes up to six empty writes per session timeout.
func (c *Client) Lease(ctx context.Context, session int64) (lease context.Context, release context.CancelCauseFunc, err error) {
	bound := InSession(ctx, session)
	s, err := c.waitForSession(bound)
	if err != nil {
		return nil, nil, fmt.Errorf("zoo: lease: %w", err)
	}
	status, _ := c.Status()
	lease, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	// A new lease must survive an interruption of a third of the session timeout.
	for {
		deadline := s.leases.getDeadline()
		isAdded := s.leases.add(lease, cancel, status.Timeout/3)
		if isAdded {
			break
		}
		err = s.waitForRenewalWindow(bound, deadline)
		if err == nil {
			err = s.sendRenewal(bound)
		}
		if err != nil {
			cancel(err)
			return nil, nil, fmt.Errorf("zoo: lease: %w", err)
		}
	}
	s.leases.startRenewalLoop.Do(func() { c.runInBackground(func() { s.runRenewalLoop(session) }) })
	s.leases.leaseAdded.signal()
	s.getHeartbeat().UseLeaseInterval()
	return lease, func(cause error) {
		cancel(cause)
		s.leases.remove(lease)
	}, nil
}

// LeaseDeadline returns when the leases of session end unless they are renewed, and a channel
// that closes when the deadline moves. It lets another process enforce a lease while this one is
// paused. Once the session has ended, the deadline is zero.
func (c *Client) LeaseDeadline(session int64) (deadline time.Time, extended <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if session == 0 || session != c.status.Session {
		return time.Time{}, nil
	}
	leases := &c.session.leases
	leases.mu.Lock()
	defer leases.mu.Unlock()
	if leases.extended == nil {
		leases.extended = make(chan struct{})
	}
	return leases.deadline, leases.extended
}

// runRenewalLoop extends the deadline as far as possible while there are leases.
func (s *session) runRenewalLoop(id int64) {
	ctx := InSession(s.ctx, id)
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-s.leases.leaseAdded:
		}
		var retries retryBackoff
		for s.leases.hasLeases() {
			err := s.waitForRenewalWindow(ctx, s.leases.getDeadline())
			if err != nil || !s.leases.hasLeases() {
				break
			}
			err = s.sendRenewal(ctx)
			if err == nil {
				retries = retryBackoff{}
			} else {
				retries.wait(ctx) // The leases expire unless a retry succeeds in time.
			}
		}
	}
}

// waitForRenewalWindow blocks until a write that is sent now would, once committed, extend the lease beyond deadline.
func (s *session) waitForRenewalWindow(ctx context.Context, deadline time.Time) error {
	for {
		_, changed := s.client.Status()
		if _, err := s.client.waitForSession(ctx); err != nil {
			return err
		}
		heartbeat, now := s.getHeartbeat(), time.Now()
		if heartbeat.LeaseDeadline(now).After(deadline) {
			return nil
		}
		select {
		case <-time.After(heartbeat.TimeUntilNextReport(now)):
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// sendRenewal makes the quorum commit an empty transaction. A ping or a read is insufficient, because a
// partitioned server responds to those; so is a sync, which a former leader handles alone.
func (s *session) sendRenewal(ctx context.Context) error {
	c := s.client
	check := &zk.CheckVersionRequest{Path: c.toFullPath("/"), Version: AnyVersion}
	w := &write[struct{}]{
		call: func(conn *zk.Conn) (struct{}, error) {
			_, err := conn.Multi(check)
			if errors.Is(err, zk.ErrNoNode) || errors.Is(err, zk.ErrNoAuth) {
				err = nil // A failed multi is committed too.
			}
			return struct{}{}, err
		},
		resolveOutcome: func(context.Context, int64) (writeResult[struct{}], error) {
			return writeResult[struct{}]{err: errNotApplied}, nil
		},
	}
	_, err := w.run(ctx, c)
	return err
}

// onWriteCommitted extends the leases after the quorum has committed a write that was sent at sentAt.
func (s *session) onWriteCommitted(sentAt time.Time) {
	s.leases.extend(s.getHeartbeat().LeaseDeadline(sentAt))
}

// getHeartbeat returns the heartbeat of the latest connection. The session must have had one.
func (s *session) getHeartbeat() *driver.Heartbeat {
	s.client.mu.Lock()
	defer s.client.mu.Unlock()
	return s.driverConn.Heartbeat()
}

// leaseTable holds a session's leases, and ends them all at one deadline.
type leaseTable struct {
	startRenewalLoop sync.Once
	leaseAdded       wakeup // signals a new lease to the renewal loop

	mu            sync.Mutex
	deadline      time.Time
	extended      chan struct{} // closed when deadline moves; nil while nobody waits
	timer         *time.Timer
	cancelByLease map[context.Context]context.CancelCauseFunc
	closed        bool
}

// add registers lease, and reports false if the table is closed or less than minRemaining is left.
func (t *leaseTable) add(lease context.Context, cancel context.CancelCauseFunc, minRemaining time.Duration) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	remaining := time.Until(t.deadline)
	if t.closed || remaining < minRemaining {
		return false
	}
	if t.timer == nil {
		t.cancelByLease = make(map[context.Context]context.CancelCauseFunc)
		t.timer = time.AfterFunc(remaining, t.expireIfDue)
	}
	t.cancelByLease[lease] = cancel
	return true
}

func (t *leaseTable) remove(lease context.Context) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.cancelByLease, lease)
}

func (t *leaseTable) hasLeases() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.cancelByLease) > 0
}

func (t *leaseTable) getDeadline() time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.deadline
}

// extend advances the deadline. It ignores an earlier one.
func (t *leaseTable) extend(deadline time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed || !deadline.After(t.deadline) {
		return
	}
	t.deadline = deadline
	if t.extended != nil {
		close(t.extended)
		t.extended = nil
	}
	if t.timer != nil {
		t.timer.Reset(time.Until(deadline))
	}
}

func (t *leaseTable) expireIfDue() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Until(t.deadline) <= 0 {
		t.cancelAll(errLeaseExpired)
	}
}

// close cancels the leases permanently. Call it before anything that ends the session on the server.
func (t *leaseTable) close(cause error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	if t.timer != nil {
		t.timer.Stop()
	}
	t.cancelAll(cause)
}

func (t *leaseTable) cancelAll(cause error) {
	for _, cancel := range t.cancelByLease {
		cancel(cause)
	}
	clear(t.cancelByLease)
}
