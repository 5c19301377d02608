package coord

import (
	"context"
	"fmt"

	"github.com/usherlb/usher/zoo"
)

// Barrier blocks processes while its node exists, as Curator's DistributedBarrier and
// kazoo's Barrier do. It is safe for concurrent use.
type Barrier struct {
	z    *zoo.Client
	path string
}

// NewBarrier returns the barrier at path.
func NewBarrier(z *zoo.Client, path string) *Barrier { return &Barrier{z: z, path: path} }

// Raise sets the barrier. It stays set until a call of Lower, even if this process exits.
func (b *Barrier) Raise(ctx context.Context) error {
	return b.wrapError("raise", ensureNode(ctx, b.z, b.path))
}

// Lower removes the barrier and releases all waiters. It is idempotent.
func (b *Barrier) Lower(ctx context.Context) error {
	// After this read, Delete can distinguish the node from a successor if its reply is lost.
	_, isSet, err := existsLatest(ctx, b.z, b.path)
	if isSet {
		err = b.z.Delete(ctx, b.path, zoo.AnyVersion)
	}
	return b.wrapError("lower", ignoreNoNode(err))
}

// Wait returns once the barrier has been removed, even if it is set again by then. It
// continues across disconnections and lost sessions.
func (b *Barrier) Wait(ctx context.Context) error {
	stat, isSet, err := existsLatest(ctx, b.z, b.path)
	if isSet {
		err = waitUntil(ctx, b.z, func(w *zoo.Watches) (bool, error) {
			now, found, err := w.Exists(ctx, b.path)
			if err == nil && (!found || now.Czxid != stat.Czxid) {
				// A new session may be with a server that has not seen the barrier yet.
				now, found, err = existsLatest(ctx, b.z, b.path)
			}
			return !found || now.Czxid != stat.Czxid, err
		})
	}
	return b.wrapError("wait at", err)
}

func (b *Barrier) wrapError(verb string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("coord: %s barrier %q: %w", verb, b.path, err)
}
