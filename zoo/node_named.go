package zoo

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path"
)

// KeepNodeAt is KeepNode for a znode whose whole path is given. Unless prepare is
// nil, it must succeed before each write; it may be called many times.
//
// An existing ephemeral znode at the path, such as that of a crashed predecessor, is replaced. A node that is
// itself replaced stays passive until its successor is deleted or its own session ends, so two nodes never
// replace each other repeatedly. A persistent znode at the path is an error.
//
// It is intended for trees that other programs share. Regardless of the client's credentials, anyone may read
// the znode, and its new parents and the nodes that prepare creates have the open ACL.
func (c *Client) KeepNodeAt(znodePath string, data []byte, prepare func(context.Context, *Client) error) *Node {
	return c.startNode(path.Dir(znodePath), data, func(sub *subscriber) nodeWriter {
		return &namedWriter{client: c, path: znodePath, sub: sub, prepare: prepare}
	})
}

// namedWriter is the nodeWriter of a znode with a fixed name.
type namedWriter struct {
	client  *Client
	path    string
	sub     *subscriber
	prepare func(context.Context, *Client) error

	isCreatePending bool   // a create was sent, and the znode has not been read since
	sentData        []byte // the data of that create
	ownedStat       Stat   // of the znode last created, when it was first read
	generation      int    // the desired generation at that create
}

func (w *namedWriter) getPath() string { return w.path }

func (w *namedWriter) hasWritten() bool { return w.isCreatePending || w.ownedStat != Stat{} }

func (w *namedWriter) stopWatching() { w.client.unwatch(w.path, w.sub) }

// confirmOwnership completes a pending create, and reports whether stat describes a znode that this writer created.
func (w *namedWriter) confirmOwnership(data []byte, stat Stat, session int64) bool {
	if w.isCreatePending && stat.EphemeralOwner == session && bytes.Equal(data, w.sentData) {
		w.ownedStat = stat
	}
	w.isCreatePending = false
	return stat.Czxid == w.ownedStat.Czxid && stat.EphemeralOwner == w.ownedStat.EphemeralOwner
}

func (w *namedWriter) reconcileOnce(ctx context.Context, desired desiredState) (done bool, err error) {
	if desired.isRemoved {
		return true, w.remove(ctx)
	}
	ctx = context.WithValue(ctx, publicKey{}, true)
	data, stat, err := w.client.getAndWatch(ctx, w.path, w.sub)
	isMissing := errors.Is(err, ErrNoNode)
	if err != nil && !isMissing {
		return false, err
	}
	status, _ := w.client.Status()
	var ownsNode bool
	if !isMissing {
		if stat.EphemeralOwner == 0 {
			return false, fmt.Errorf("zoo: %s is a persistent znode: %w", w.path, ErrNodeExists)
		}
		ownsNode = w.confirmOwnership(data, stat, status.Session)
		if w.ownedStat.EphemeralOwner != status.Session {
			ownsNode = false
		} else if !ownsNode || w.generation == desired.generation && bytes.Equal(data, desired.data) {
			return true, nil
		}
	}
	if w.prepare != nil {
		if err := w.prepare(ctx, w.client); err != nil {
			return false, err
		}
	}
	switch {
	case ownsNode && w.generation == desired.generation:
		_, err = w.client.Set(ctx, w.path, desired.data, AnyVersion)
	case isMissing:
		_, err = w.client.Create(ctx, w.path, desired.data, Ephemeral, WithParents())
		w.recordCreate(desired, err)
	default:
		_, err = w.client.Multi(ctx, DeleteOp(w.path, AnyVersion), CreateOp(w.path, desired.data, Ephemeral))
		w.recordCreate(desired, err)
	}
	if isMissing && errors.Is(err, ErrNodeExists) || !isMissing && errors.Is(err, ErrNoNode) {
		return false, nil // Another client wrote concurrently.
	}
	return false, err
}

func (w *namedWriter) recordCreate(desired desiredState, err error) {
	if err == nil || errors.Is(err, ErrUnknownOutcome) {
		w.isCreatePending, w.sentData, w.generation = true, desired.data, desired.generation
	}
}

// remove deletes the znode, unless it belongs to a successor.
func (w *namedWriter) remove(ctx context.Context) error {
	// A lagging server could report a znode as missing whose create reply was lost.
	if err := w.client.Sync(ctx, "/"); err != nil {
		return err
	}
	data, stat, err := w.client.Get(ctx, w.path)
	if errors.Is(err, ErrNoNode) {
		return nil
	}
	if err != nil {
		return err
	}
	status, _ := w.client.Status()
	isOwned := w.confirmOwnership(data, stat, status.Session)
	if !isOwned {
		return nil
	}
	return ignoreNoNode(w.client.Delete(ctx, w.path, AnyVersion))
}
