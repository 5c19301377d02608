package zoo

import (
	"bytes"
	"context"
	"errors"
	"strconv"
)

// uniqueWriter is the nodeWriter that gives every znode a new name.
type uniqueWriter struct {
	client        *Client
	prefix        string
	sub           *subscriber
	nameCount     int      // the number of names used so far
	currentPath   string   // the newest path; the znode may not exist
	generation    int      // the desired generation when currentPath was chosen
	previousPaths []string // earlier paths whose znodes may still exist
}

func (w *uniqueWriter) getPath() string { return w.currentPath }

func (w *uniqueWriter) hasWritten() bool { return w.nameCount > 0 }

func (w *uniqueWriter) reconcileOnce(ctx context.Context, desired desiredState) (done bool, err error) {
	if desired.isRemoved {
		return true, w.remove(ctx)
	}
	if w.currentPath == "" || w.generation != desired.generation {
		return false, w.replaceNode(ctx, desired)
	}
	data, stat, err := w.client.getAndWatch(ctx, w.currentPath, w.sub)
	status, _ := w.client.Status()
	switch {
	case errors.Is(err, ErrNoNode), err == nil && stat.EphemeralOwner != status.Session:
		return false, w.replaceNode(ctx, desired)
	case err != nil:
		return false, err
	case bytes.Equal(data, desired.data):
		return true, nil
	}
	_, err = w.client.Set(ctx, w.currentPath, desired.data, AnyVersion)
	if errors.Is(err, ErrNoNode) {
		return false, nil
	}
	return false, err
}

// replaceNode creates a znode under a new name and, in the same transaction, deletes the earlier ones that still exist.
func (w *uniqueWriter) replaceNode(ctx context.Context, desired desiredState) error {
	w.stopWatching()
	if err := w.prunePreviousPaths(ctx); err != nil {
		return err
	}
	w.nameCount++
	w.currentPath, w.generation = w.prefix+strconv.Itoa(w.nameCount), desired.generation
	if len(w.previousPaths) == 0 {
		_, err := w.client.Create(ctx, w.currentPath, desired.data, Ephemeral, WithParents())
		return err
	}
	ops := []Op{CreateOp(w.currentPath, desired.data, Ephemeral)}
	for _, name := range w.previousPaths {
		ops = append(ops, DeleteOp(name, AnyVersion))
	}
	_, err := w.client.Multi(ctx, ops...)
	switch {
	case err == nil:
		w.previousPaths = nil
	case errors.Is(err, ErrNoNode): // A previous znode expired concurrently.
		return nil
	}
	return err
}

// prunePreviousPaths removes from previousPaths the znodes that no longer exist.
func (w *uniqueWriter) prunePreviousPaths(ctx context.Context) error {
	if len(w.previousPaths) == 0 {
		return nil
	}
	// A lagging server could report a znode as missing whose create reply was lost.
	if err := w.client.Sync(ctx, "/"); err != nil {
		return err
	}
	var existingPaths []string
	for _, name := range w.previousPaths {
		_, exists, err := w.client.Exists(ctx, name)
		if err != nil {
			return err
		}
		if exists {
			existingPaths = append(existingPaths, name)
		}
	}
	w.previousPaths = existingPaths
	return nil
}

func (w *uniqueWriter) remove(ctx context.Context) error {
	w.stopWatching()
	for _, name := range w.previousPaths {
		err := w.client.Delete(ctx, name, AnyVersion)
		if errors.Is(err, ErrNoAuth) {
			// ZooKeeper checks the ACL before existence, so this error also occurs for a znode whose create it rejected.
			_, exists, statErr := w.client.Exists(ctx, name)
			if statErr == nil && !exists {
				continue
			}
		}
		if err != nil && !errors.Is(err, ErrNoNode) {
			return err
		}
	}
	return nil
}

func (w *uniqueWriter) stopWatching() {
	if w.currentPath != "" {
		w.client.unwatch(w.currentPath, w.sub)
		w.previousPaths, w.currentPath = append(w.previousPaths, w.currentPath), ""
	}
}
