package coord

import (
	"context"
	"errors"
	"fmt"
	"path"

	"github.com/usherlb/usher/zoo"
)

// itemState is the progress of an Item's Ack or Release.
type itemState int

const (
	itemHeld           itemState = iota
	itemOutcomeUnknown           // a write was sent, and may have ended the delivery
	itemEnded
)

// Item is one delivery of a queued value. End it with Ack or Release, from one
// goroutine. Once either has succeeded, further calls do nothing.
type Item[T any] struct {
	Value T

	queue     *Queue[T]
	taken     claimNode
	owner     claimNode
	session   int64
	decodeErr error // the error from decoding Value
	// nextState is the delivery state after the claim, which is valid without a read until another
	// consumer claims. It is nil if another item was in progress.
	nextState *deliveryState
	state     itemState
}

// Ack removes the item permanently. After zoo.ErrSessionLost the item is redelivered, unless the
// error also wraps zoo.ErrUnknownOutcome, in which case it may have been removed.
func (it *Item[T]) Ack(ctx context.Context) error {
	return it.endDelivery(ctx, "acknowledge", it.ackOps()...)
}

// Release returns the item to the queue, to be delivered ahead of newer ones.
func (it *Item[T]) Release(ctx context.Context) error {
	return it.endDelivery(ctx, "release", it.queue.deleteClaimOp(it.owner))
}

func (it *Item[T]) path() string { return it.queue.path + "/" + itemName(it.taken.itemSequence()) }

// ackOps returns the operations that acknowledge the item. The first deletes the item itself.
func (it *Item[T]) ackOps() []zoo.Op {
	return []zoo.Op{zoo.DeleteOp(it.path(), zoo.AnyVersion), it.queue.deleteClaimOp(it.taken), it.queue.deleteClaimOp(it.owner)}
}

// endDelivery sends ops, the last of which deletes the owner node.
func (it *Item[T]) endDelivery(ctx context.Context, verb string, ops ...zoo.Op) error {
	ctx = zoo.InSession(ctx, it.session)
	for it.state != itemEnded {
		if it.state == itemOutcomeUnknown {
			err := it.findOwner(ctx)
			if ignoreNoNode(err) != nil {
				return fmt.Errorf("coord: %s %q: %w: %w", verb, it.path(), zoo.ErrUnknownOutcome, err)
			}
			it.state = itemHeld
			if err != nil {
				it.state = itemEnded
			}
			continue
		}
		_, err := it.queue.z.Multi(ctx, ops...)
		switch {
		case err == nil:
			it.state = itemEnded
		case errors.Is(err, zoo.ErrUnknownOutcome):
			it.state = itemOutcomeUnknown
		case errors.Is(err, zoo.ErrNoNode) && len(ops) > 1:
			ops = ops[1:] // Another client deleted the item; the claim remains.
		default:
			return fmt.Errorf("coord: %s %q: %w", verb, it.path(), err)
		}
	}
	return nil
}

// findOwner reads the sequence number of the delivery's owner node after a lost reply, or fails with zoo.ErrNoNode.
func (it *Item[T]) findOwner(ctx context.Context) error {
	q := it.queue
	var names []string
	err := readLatest(ctx, q.z, q.path, func() (err error) {
		names, _, err = q.z.Children(ctx, q.path+claimsDir)
		return err
	})
	if err != nil {
		return err
	}
	return it.selectOwner(names)
}

// selectOwner is findOwner among the given names or paths.
func (it *Item[T]) selectOwner(nodes []string) error {
	for _, node := range nodes {
		if claim, ok := parseClaimNode(path.Base(node)); ok && claim.id == it.owner.id {
			it.owner = claim
			return nil
		}
	}
	return zoo.ErrNoNode
}
