package coord

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/usherlb/usher/zoo"
)

// errConflict means that the delivery state changed before a claim reached the server.
var errConflict = errors.New("the claim conflicted with another consumer")

// Take waits for an item, and is otherwise like TryTake.
func (q *Queue[T]) Take(ctx context.Context) (*Item[T], error) {
	for {
		item, err := q.TryTake(ctx)
		if !errors.Is(err, ErrEmpty) {
			return item, err
		}
		err = waitUntil(ctx, q.z, func(w *zoo.Watches) (bool, error) { return q.hasWork(ctx, w) })
		if ignoreNoNode(err) != nil {
			return nil, fmt.Errorf("coord: take from %q: %w", q.path, err)
		}
	}
}

func (q *Queue[T]) hasWork(ctx context.Context, w *zoo.Watches) (bool, error) {
	state, err := q.readClaims(ctx, w.Children)
	if err != nil || state.isReady() {
		return err == nil, err
	}
	if state.isExhausted() {
		return state.abandoned != nil || state.takenCount == 0, nil
	}
	names, _, err := w.Children(ctx, q.path)
	_, length := state.findNextRange(names)
	return length > 0, err
}

// TryTake returns the oldest item that no consumer holds, or ErrEmpty. The item
// is the caller's until Ack, Release or the end of the session.
//
// An item that does not decode is returned along with the error, so that it does
// not block the queue; Ack discards it.
func (q *Queue[T]) TryTake(ctx context.Context) (*Item[T], error) {
	for conflictCount := 0; ; {
		item, err := q.takeOnce(ctx)
		switch {
		case err == nil:
			return item, item.decodeErr
		case errors.Is(err, errConflict):
			conflictCount++
			backOff(ctx, conflictCount)
		case !errors.Is(err, zoo.ErrNoNode):
			return nil, fmt.Errorf("coord: take from %q: %w", q.path, err)
		}
	}
}

// takeOnce makes one attempt. After zoo.ErrNoNode it has repaired what was missing, and the caller retries.
func (q *Queue[T]) takeOnce(ctx context.Context) (*Item[T], error) {
	state, children, err := q.readDeliveryState(ctx)
	switch {
	case errors.Is(err, zoo.ErrNoNode):
		return nil, cmp.Or(q.createDirectories(ctx), err)
	case err != nil:
		return nil, err
	case state.isReady():
		return q.claimReady(ctx, state, nil)
	case state.takenCount == 0 && state.sentinel.number >= renewalNumber:
		ops := []zoo.Op{q.deleteClaimOp(state.sentinel), zoo.DeleteOp(q.path+claimsDir, zoo.AnyVersion)}
		return nil, q.applyMaintenance(ctx, append(ops, q.createClaimsOps()...)...)
	case !state.isExhausted():
		return q.startRange(ctx, state, children)
	case state.abandoned != nil: // The new directory will redeliver it.
		return nil, q.applyMaintenance(ctx, q.deleteClaimOp(*state.abandoned))
	default:
		return nil, fmt.Errorf("%w until the items in progress have ended, so that %q can be recreated", ErrEmpty, q.path+claimsDir)
	}
}

// applyMaintenance sends a write that any consumer may send. It returns errConflict, to cause a retry,
// unless the failure is permanent.
func (q *Queue[T]) applyMaintenance(ctx context.Context, ops ...zoo.Op) error {
	_, err := q.z.Multi(ctx, ops...)
	if err != nil && !isConflict(err) && !isUnknownOutcome(ctx, err) {
		return err
	}
	return errConflict
}

// readDeliveryState reads the delivery state. It lists the queue's children only when the range is
// exhausted, and syncs first, so that ErrEmpty is not stale.
func (q *Queue[T]) readDeliveryState(ctx context.Context) (state deliveryState, children []string, err error) {
	state, err = q.readClaims(ctx, q.z.Children)
	if err != nil || state.isReady() {
		return state, nil, err
	}
	err = readLatest(ctx, q.z, q.path, func() (err error) {
		state, err = q.readClaims(ctx, q.z.Children)
		if err == nil && !state.isReady() {
			children, _, err = q.z.Children(ctx, q.path)
		}
		return err
	})
	return state, children, err
}

// startRange starts a range with the oldest unclaimed items, and claims the first.
func (q *Queue[T]) startRange(ctx context.Context, state deliveryState, children []string) (*Item[T], error) {
	first, length := state.findNextRange(children)
	if length == 0 {
		return nil, ErrEmpty
	}
	number := state.next.number + 1 // after the new sentinel's creation
	sentinel := newClaimNode(takenKind, first*numbersPerClaim-number, number+length*numbersPerClaim)
	ops := q.replaceSentinelOps(state.sentinel, sentinel)
	state.sentinel, state.next = sentinel, sentinel
	state.next.number = number
	return q.claimNext(ctx, state, nil, ops...)
}

// claimReady claims the oldest abandoned item, or else the next of the range. The same write
// acknowledges previous, unless that is nil.
func (q *Queue[T]) claimReady(ctx context.Context, state deliveryState, previous *Item[T]) (*Item[T], error) {
	if state.abandoned == nil {
		return q.claimNext(ctx, state, previous)
	}
	const consumedNumbers = 2 // sequence numbers, by the new sentinel and the owner
	ops := q.replaceSentinelOps(state.sentinel, newClaimNode(takenKind, state.sentinel.sequenceOffset-consumedNumbers, state.sentinel.number+consumedNumbers))
	item := &Item[T]{queue: q, taken: *state.abandoned, owner: newClaimNode(ownerKind, state.abandoned.sequenceOffset, state.abandoned.number+1)}
	if err := item.acquire(ctx, previous, append(ops, zoo.CreateOp(q.claimPath(item.owner.name()), nil, zoo.Ephemeral))); err != nil {
		return nil, err
	}
	return item.load(ctx)
}

// claimNext claims the item that is next in the range when the write reaches the server. That write starts with ops.
func (q *Queue[T]) claimNext(ctx context.Context, state deliveryState, previous *Item[T], ops ...zoo.Op) (*Item[T], error) {
	item := &Item[T]{queue: q, taken: state.next, owner: newClaimNode(ownerKind, state.next.sequenceOffset, state.next.number+1)}
	ops = append(ops, zoo.CheckOp(q.claimPath(state.sentinel.name()), zoo.AnyVersion),
		zoo.CreateOp(q.claimPath(item.taken.prefix()), nil, zoo.PersistentSequential),
		zoo.CreateOp(q.claimPath(item.owner.prefix()), nil, zoo.EphemeralSequential))
	if len(state.prefetched) > 0 { // The claim must get the prefetched item, at the prefetched version.
		ops = append(ops, zoo.CheckOp(q.claimPath(item.owner.name()), zoo.AnyVersion), zoo.CheckOp(item.path(), state.prefetched[0].Stat.Version))
	}
	if err := item.acquire(ctx, previous, ops); err != nil {
		return nil, err
	}
	if previous != nil {
		state.takenCount--
	}
	if state.takenCount == 0 && item.taken == state.next {
		item.nextState = &deliveryState{next: state.next, sentinel: state.sentinel, takenCount: 1, consecutiveClaims: state.consecutiveClaims + 1}
		item.nextState.next.number += numbersPerClaim
	}
	if len(state.prefetched) == 0 {
		return item.load(ctx)
	}
	item.nextState.prefetched = state.prefetched[1:]
	item.decode(state.prefetched[0].Data)
	return item, nil
}

// acquire sends ops, which create the owner node, and determines the claimed item. It ignores the cancellation
// of ctx, which could otherwise leave the item owned by a consumer that is unaware of it.
func (it *Item[T]) acquire(ctx context.Context, previous *Item[T], ops []zoo.Op) error {
	q := it.queue
	status, _ := q.z.Status()
	it.session = status.Session
	if previous != nil {
		it.session, ops = previous.session, append(previous.ackOps(), ops...)
	}
	ctx = zoo.InSession(context.WithoutCancel(ctx), it.session)
	created, err := q.z.Multi(ctx, ops...)
	if err == nil {
		err = it.selectOwner(created)
	} else if errors.Is(err, zoo.ErrUnknownOutcome) {
		err = it.findOwner(ctx)
	}
	if isConflict(err) || errors.Is(err, zoo.ErrSessionLost) {
		return errConflict
	}
	if err != nil {
		return err
	}
	it.taken.number = it.owner.number - 1
	if previous != nil {
		previous.state = itemEnded
	}
	return nil
}

// load reads a claimed item. If another client has deleted it, load drops the claim and returns zoo.ErrNoNode.
func (it *Item[T]) load(ctx context.Context) (*Item[T], error) {
	data, _, err := it.queue.z.Get(zoo.InSession(context.WithoutCancel(ctx), it.session), it.path())
	switch {
	case err == nil:
		it.decode(data)
		return it, nil
	case errors.Is(err, zoo.ErrSessionLost):
		return nil, errConflict
	case errors.Is(err, zoo.ErrNoNode):
		return nil, cmp.Or(finishItem(ctx, it.Ack), err)
	default:
		return nil, errors.Join(err, finishItem(ctx, it.Release))
	}
}

func (it *Item[T]) decode(data []byte) {
	if err := json.Unmarshal(data, &it.Value); err != nil {
		it.decodeErr = fmt.Errorf("coord: decode %q: %w", it.path(), err)
	}
}
