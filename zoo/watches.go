package zoo

import (
	"context"
	"errors"
	"sync"
	"time"
)

// Watches performs reads that also set watches, for one wait on any number of nodes. Its
// reads may run concurrently. Close it after the wait.
type Watches struct {
	client *Client
	epoch  uint64 // Status.Epoch at creation
	fired  wakeup
	sub    *subscriber

	mu    sync.Mutex
	paths []string
	reads []watchedRead
}

// NewWatches returns a Watches that has read nothing yet.
func (c *Client) NewWatches() *Watches {
	status, _ := c.Status()
	fired := newWakeup()
	return &Watches{client: c, epoch: status.Epoch, fired: fired, sub: &subscriber{notify: fired.signal}}
}

// Get is [Client.Get] that watches the node's data and deletion or, after
// ErrNoNode, its creation.
func (w *Watches) Get(ctx context.Context, path string) ([]byte, Stat, error) {
	data, stat, err := readOrWatchCreation(ctx, w.client, path, w.trackPath(path), w.client.getAndWatch)
	w.recordRead(watchedRead{path, dataWatch, stat}, ignoreNoNode(err))
	return data, stat, err
}

// Children is [Client.Children] that watches the list and the node's deletion or,
// after ErrNoNode, its creation.
func (w *Watches) Children(ctx context.Context, path string) ([]string, Stat, error) {
	names, stat, err := readOrWatchCreation(ctx, w.client, path, w.trackPath(path), w.client.listAndWatch)
	w.recordRead(watchedRead{path, childWatch, stat}, ignoreNoNode(err))
	return names, stat, err
}

// Exists is [Client.Exists] that watches the node's creation, data and deletion.
func (w *Watches) Exists(ctx context.Context, path string) (Stat, bool, error) {
	stat, exists, err := w.client.existsAndWatch(ctx, path, w.trackPath(path))
	w.recordRead(watchedRead{path, dataWatch, stat}, err)
	return stat, exists, err
}

// Remains is Exists for a node that cannot be recreated, such as a sequential one. It does not watch a
// missing node, because the server would keep that watch until the connection closes.
func (w *Watches) Remains(ctx context.Context, path string) (Stat, bool, error) {
	_, stat, err := w.client.getAndWatch(ctx, path, w.trackPath(path))
	w.recordRead(watchedRead{path, dataWatch, stat}, err)
	if errors.Is(err, ErrNoNode) {
		return Stat{}, false, nil
	}
	return stat, err == nil, err
}

// trackPath records path for Close, and returns the subscriber.
func (w *Watches) trackPath(path string) *subscriber {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.paths = append(w.paths, path)
	return w.sub
}

// recordRead stores read for resyncs, unless err shows that it set no watch.
func (w *Watches) recordRead(read watchedRead, err error) {
	if err != nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.reads = append(w.reads, read)
}

func (w *Watches) getReads() []watchedRead {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.reads
}

// Wait returns nil once something that was read may have changed, which includes
// every reconnection and loss of the session. It notices a change whose event was
// lost at the next resync. It fails when ctx ends or the client is closed.
func (w *Watches) Wait(ctx context.Context) error {
	for {
		status, changed := w.client.Status()
		switch {
		case status.State == Closed:
			return ErrClosed
		case status.Epoch != w.epoch:
			return nil
		}
		select {
		case <-w.fired:
			return nil
		case <-changed:
		case <-time.After(w.client.getResyncDelay(len(w.getReads()))):
			if w.client.hasStaleRead(ctx, w.getReads()) {
				return nil
			}
		case <-ctx.Done():
			return w.client.wrapContextError(ctx)
		}
	}
}

// Close unsubscribes from the watches.
func (w *Watches) Close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, path := range w.paths {
		w.client.unwatch(path, w.sub)
	}
	w.paths, w.reads = nil, nil
}
