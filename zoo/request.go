package zoo

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-zookeeper/zk"
)

// request is one call of go-zookeeper. Such a call cannot be cancelled, so it runs on its
// own goroutine and may outlive its caller.
type request[T any] struct {
	// seenZxid is the latest transaction known when the request was sent. A node
	// created no later than that existed before the request.
	seenZxid int64
	session  *session
	sentAt   time.Time
	done     chan struct{} // closed once value and err are set
	value    T
	err      error
}

// sendRequest waits for a connection, runs prepare unless it is nil, and starts call.
// After an error nothing was sent.
func sendRequest[T any](ctx context.Context, c *Client, prepare func(), call func(*zk.Conn) (T, error)) (*request[T], error) {
	for {
		s, err := c.waitForSession(ctx)
		if err != nil {
			return nil, err
		}
		select {
		case s.requestSlots <- struct{}{}:
		case <-s.ctx.Done():
			continue
		case <-ctx.Done():
			continue
		}
		if prepare != nil {
			prepare()
		}
		c.requestCount.Add(1)
		r := &request[T]{seenZxid: s.seenZxid.Load(), session: s, sentAt: time.Now(), done: make(chan struct{})}
		go func() {
			value, err := callWithBackoff(ctx, s, call)
			r.value, r.err = value, c.aclProvider.annotateError(err)
			close(r.done)
			<-s.requestSlots
		}()
		return r, nil
	}
}

// callWithBackoff retries call while the server rejects it with a transient error such as
// Throttled, until ctx or the session ends. It returns this package's errors.
func callWithBackoff[T any](ctx context.Context, s *session, call func(*zk.Conn) (T, error)) (T, error) {
	var retries retryBackoff
	for {
		value, libraryError := call(s.conn)
		err := translateError(libraryError)
		if errors.Is(err, errNoReply) && s.isAuthRequired.Load() {
			// The server responds only to the first request of such a connection, and applies none.
			return value, codeAuthRequired.toError()
		}
		if errorCodes[findErrorCode(libraryError)].rule != retryAfterBackoff {
			return value, err
		}
		select {
		case <-time.After(retries.nextDelay()):
			s.client.requestCount.Add(1)
		case <-ctx.Done():
			return value, fmt.Errorf("%w: %w", err, ctx.Err())
		case <-s.ctx.Done():
			return value, errNoReply
		}
	}
}

// wait returns the reply. If the connection was lost (errNoReply) or ctx ended first, hasReply is false.
func (r *request[T]) wait(ctx context.Context, c *Client) (value T, hasReply bool, err error) {
	select {
	case <-r.done:
		return r.value, !errors.Is(r.err, errNoReply), r.err
	case <-ctx.Done():
		return value, false, c.wrapContextError(ctx)
	}
}

// callIdempotent sends an idempotent call until it gets a reply.
func callIdempotent[T any](ctx context.Context, c *Client, prepare func(), call func(*zk.Conn) (T, error)) (T, error) {
	for {
		r, err := sendRequest(ctx, c, prepare, call)
		if err != nil {
			var zero T
			return zero, err
		}
		value, _, err := r.wait(ctx, c)
		if !errors.Is(err, errNoReply) {
			return value, err
		}
	}
}

// errNotApplied is the result of a write that had no effect and can be resent.
var errNotApplied = errors.New("the write was not applied")

// write is a call that is not idempotent.
type write[T any] struct {
	call func(*zk.Conn) (T, error)
	// resolveOutcome determines, after a lost reply, what that reply would have been, or that the write
	// was not applied. An error means that the outcome is unknown.
	resolveOutcome func(ctx context.Context, seenZxid int64) (writeResult[T], error)
	// unresolved is the request whose outcome run could not determine, if any.
	unresolved *request[T]
}

// writeResult is the result of a write, as distinct from a failure to determine it.
type writeResult[T any] struct {
	value T
	err   error
}

func (w *write[T]) run(ctx context.Context, c *Client) (T, error) {
	var zero T
	for {
		r, err := sendRequest(ctx, c, nil, w.call)
		if err != nil {
			return zero, err
		}
		v, err := w.waitForOutcome(ctx, c, r)
		if err != nil {
			w.unresolved = r
			return zero, wrapUnknownOutcome(err)
		}
		if !errors.Is(v.err, errNotApplied) {
			return v.value, v.err
		}
	}
}

func (w *write[T]) waitForOutcome(ctx context.Context, c *Client, r *request[T]) (writeResult[T], error) {
	value, hasReply, err := r.wait(ctx, c)
	if hasReply {
		if err == nil {
			r.session.onWriteCommitted(r.sentAt)
		}
		return writeResult[T]{value, err}, nil
	}
	if !errors.Is(err, errNoReply) {
		return writeResult[T]{}, err
	}
	// Every server that the client reconnects to may lag behind the one that received the write.
	for {
		before, _ := c.Status()
		if err := c.syncFullPath(ctx, "/"); err != nil {
			return writeResult[T]{}, err
		}
		v, err := w.resolveOutcome(ctx, r.seenZxid)
		if after, _ := c.Status(); err != nil || after.Epoch == before.Epoch {
			return v, err
		}
	}
}
