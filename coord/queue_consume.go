package coord

import (
	"context"
	"errors"

	"github.com/usherlb/usher/zoo"
)

// maxPrefetch is the maximum number of items that a sole consumer prefetches. Prefetching claims nothing.
const maxPrefetch = 32

// Consume takes items in a loop and calls handle with each, until ctx ends or an error occurs. It holds one
// item at a time, and is faster than Take and Ack: one write acknowledges an item and claims the next. It
// continues across lost sessions, after which the current item is redelivered.
//
// handle gets the value, or the error of an item that does not decode. If it returns
// nil, the item is acknowledged. Otherwise the item is released, and Consume returns
// that error. Either is done even if ctx has ended, which can take a session timeout.
func (q *Queue[T]) Consume(ctx context.Context, handle func(value T, err error) error) (err error) {
	var item *Item[T]
	defer func() {
		if item != nil { // handle failed or panicked
			err = errors.Join(err, finishItem(ctx, item.Release))
		}
	}()
	for {
		if item == nil {
			item, err = q.Take(ctx)
			if item == nil {
				return err
			}
		}
		if err := handle(item.Value, item.decodeErr); err != nil {
			return err
		}
		previous := item
		item, err = q.ackAndClaimNext(ctx, previous)
		if err != nil {
			// Ack and Take handle or report the cause of the failure.
			if err := finishItem(ctx, previous.Ack); err != nil {
				return err
			}
		}
	}
}

// ackAndClaimNext makes one attempt to acknowledge previous and claim the next item in one write.
func (q *Queue[T]) ackAndClaimNext(ctx context.Context, previous *Item[T]) (*Item[T], error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	state, err := q.getStateAfter(ctx, previous)
	if err != nil {
		return nil, err
	}
	if !state.isReady() {
		return nil, ErrEmpty
	}
	return q.claimReady(ctx, state, previous)
}

// getStateAfter returns the delivery state. A sole consumer has it cached, and prefetches items instead.
func (q *Queue[T]) getStateAfter(ctx context.Context, previous *Item[T]) (state deliveryState, err error) {
	if previous.nextState == nil {
		return q.readClaims(ctx, q.z.Children)
	}
	state = *previous.nextState
	if len(state.prefetched) == 0 {
		names := make([]string, min(state.consecutiveClaims, maxPrefetch, state.countUnclaimed())) // A competing consumer would invalidate the prefetch.
		for i := range names {
			names[i] = itemName(state.next.itemSequence() + int64(i))
		}
		state.prefetched, err = getChildren(ctx, q.z, q.path, names)
	}
	return state, err
}

// finishItem runs an item's Ack or Release until it completes or the session ends.
func finishItem(ctx context.Context, end func(context.Context) error) error {
	err := end(context.WithoutCancel(ctx))
	if !errors.Is(err, zoo.ErrSessionLost) {
		return err
	}
	return nil
}
