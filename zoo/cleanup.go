package zoo

import (
	"context"
	"errors"
)

// deleteOrphanAsync deletes, in the background, the node that w may have created for a cancelled call. No other client knows
// its name, and in a lock it would block every contender. The goroutine ends with the node's session, or at Close.
func (operation *createOperation) deleteOrphanAsync(ctx context.Context, w *write[string]) {
	c := operation.client
	background := c.ctx
	if session, bound := ctx.Value(sessionKey{}).(int64); bound && operation.mode.isEphemeral() {
		background = InSession(background, session)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.status.State == Closed {
		return
	}
	done := make(chan struct{})
	c.cleanups[operation.fullPath] = done
	c.goroutines.Go(func() {
		logError := func(err error) {
			c.log.Warn("cannot remove the node of a cancelled create", "path", operation.fullPath, "error", err)
		}
		v, err := w.waitForOutcome(background, c, w.unresolved)
		switch {
		case err == nil && v.err == nil && operation.mode.isSequential():
			c.deleteWithRetries(background, c.toUserPath(v.value), logError)
		case err == nil && v.err == nil:
			err = c.Delete(background, c.toUserPath(v.value), AnyVersion) // No retry: it could delete a successor with this name.
		}
		if err != nil && c.ctx.Err() == nil && !errors.Is(err, ErrNoNode) && !errors.Is(err, ErrSessionLost) {
			logError(err)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.cleanups[operation.fullPath] == done {
			delete(c.cleanups, operation.fullPath)
		}
		close(done)
	})
}

// waitForCleanup waits until the cleanup of a cancelled create of fullPath has finished. The
// cleanup could otherwise mistake a new node with that name for the orphan.
func (c *Client) waitForCleanup(ctx context.Context, fullPath string) error {
	c.mu.Lock()
	done, pending := c.cleanups[fullPath]
	c.mu.Unlock()
	if !pending {
		return nil
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return c.wrapContextError(ctx)
	}
}

// Discard deletes an ephemeral node of session whose name is never reused, such as a sequential one. If ctx ends
// first, or has ended, or the server returns an error, the deletion is retried in the background until the node
// or the session no longer exists. A missing node or session is not an error.
func (c *Client) Discard(ctx context.Context, session int64, path string) error {
	result := make(chan error, 1)
	report := func(err error) {
		select {
		case result <- err:
		default: // The caller gets only the first result.
		}
	}
	started := c.runInBackground(func() {
		c.deleteWithRetries(InSession(c.ctx, session), path, report)
		report(nil)
	})
	if !started {
		return nil
	}
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return wrapOpError("delete", path, c.wrapContextError(ctx))
	}
}

// runInBackground runs work on a goroutine that Close waits for, unless the client is closed.
func (c *Client) runInBackground(work func()) (started bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.status.State == Closed {
		return false
	}
	c.goroutines.Go(work)
	return true
}

// deleteWithRetries retries the deletion of a node that no other client would delete, until the node or the session
// of ctx no longer exists or the client closes. It calls onError with the first failure.
func (c *Client) deleteWithRetries(ctx context.Context, path string, onError func(error)) {
	var retries retryBackoff
	var hasFailed bool
	for {
		err := c.Delete(ctx, path, AnyVersion)
		switch {
		case err == nil, errors.Is(err, ErrNoNode), errors.Is(err, ErrSessionLost), ctx.Err() != nil:
			return
		case !hasFailed && !errors.Is(err, ErrUnknownOutcome):
			hasFailed = true
			onError(err)
		}
		retries.wait(ctx)
		// ZooKeeper checks the ACL first, so it also rejects the deletion of a missing node.
		_, exists, err := c.Exists(ctx, path)
		if err == nil && !exists {
			return
		}
	}
}
