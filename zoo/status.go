package zoo

import (
	"context"
	"fmt"
	"time"
)

// State is the state of a client's session.
type State int

// The states of a Client.
const (
	Connecting State = iota // no session yet
	Connected               // the session is live
	Suspended               // the connection was lost; the session may survive
	Lost                    // the session expired or was abandoned; another is being opened
	Closed                  // Close was called
)

func (s State) String() string {
	if s < Connecting || s > Closed {
		return fmt.Sprintf("State(%d)", int(s))
	}
	return [...]string{"connecting", "connected", "suspended", "lost", "closed"}[s]
}

// Status describes a client at one moment. A slow reader can miss a state, so
// compare Session to detect a loss and Epoch to detect a reconnection.
type Status struct {
	State   State
	Session int64         // the session's id while Connected or Suspended, else 0
	Timeout time.Duration // the last negotiated session timeout; before that, the requested one
	Epoch   uint64        // incremented on every connection
	Since   time.Time     // when State was entered
	Err     error         // the error of the last connection attempt; nil while Connected
}

// Status returns the current status, and a channel that closes at its next change.
func (c *Client) Status() (Status, <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.status, c.changed
}

// setState sets the state and notifies waiters. The caller holds c.mu.
func (c *Client) setState(state State) {
	c.status.State, c.status.Since = state, time.Now()
	c.notifyStatusChange()
}

// notifyStatusChange wakes the goroutines that wait for a status change. The caller holds c.mu.
func (c *Client) notifyStatusChange() {
	close(c.changed)
	c.changed = make(chan struct{})
}

type sessionKey struct{}

// InSession returns a context whose operations run under the given session (see
// Status.Session) or fail with ErrSessionLost. Use it for work that is valid only
// while an ephemeral node of that session exists.
func InSession(ctx context.Context, session int64) context.Context {
	return context.WithValue(ctx, sessionKey{}, session)
}

// bindSession binds ctx to the current session, or to the next if there is none. A context
// that is already bound is returned unchanged.
func (c *Client) bindSession(ctx context.Context) (context.Context, error) {
	if ctx.Value(sessionKey{}) != nil {
		return ctx, nil
	}
	if status, _ := c.Status(); status.Session != 0 {
		return InSession(ctx, status.Session), nil
	}
	s, err := c.waitForSession(ctx)
	if err != nil {
		return nil, err
	}
	return InSession(ctx, s.getConnectResponse().ID), nil
}

// waitForSession waits until the client is connected.
func (c *Client) waitForSession(ctx context.Context) (*session, error) {
	expected, bound := ctx.Value(sessionKey{}).(int64)
	for {
		c.mu.Lock()
		status, changed, s := c.status, c.changed, c.session
		c.mu.Unlock()
		switch {
		case status.State == Closed:
			return nil, ErrClosed
		case ctx.Err() != nil:
			return nil, c.wrapContextError(ctx)
		case bound && (expected == 0 || expected != status.Session):
			return nil, ErrSessionLost
		case status.State == Connected:
			return s, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// wrapContextError wraps the error of ctx with what the call was waiting for.
func (c *Client) wrapContextError(ctx context.Context) error {
	status, _ := c.Status()
	switch {
	case status.State == Connected:
		return fmt.Errorf("waiting for ZooKeeper at %s: %w", c.ensemble, ctx.Err())
	case status.Err != nil:
		// The dial error is quoted, not wrapped, so that its timeout is not mistaken for the caller's.
		return fmt.Errorf("no connection to ZooKeeper at %s (%s): %w", c.ensemble, status.Err.Error(), ctx.Err())
	default:
		return fmt.Errorf("no connection to ZooKeeper at %s: %w", c.ensemble, ctx.Err())
	}
}
