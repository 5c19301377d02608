package cluster

import (
	"container/list"
	"time"

	"github.com/usherlb/usher/gateway/internal/netio"
	"github.com/usherlb/usher/internal/pool"
)

// Slot is an attempt's share of its endpoint's request limit.
type Slot uint8

const (
	noSlot Slot = iota
	// slotUntilResponse counts against the default limit, so that streams and WebSockets do not.
	slotUntilResponse
	// slotUntilEnd counts against Limits.MaxRequests.
	slotUntilEnd
)

// OnResponseHeaders releases the slot of pick if it is held only until the response begins.
func (s *Slot) OnResponseHeaders(pick pool.PickResult) {
	if *s != slotUntilResponse {
		return
	}
	queue := &getSubchannel(pick.Endpoint).cluster.slots
	if queue.length.Load() > 0 {
		queue.recordLatency(pick.Elapsed())
	}
	s.Release(pick.Endpoint)
}

// Release returns the slot to endpoint, unless that has been done.
func (s *Slot) Release(endpoint *pool.Endpoint) {
	if *s != noSlot {
		*s = noSlot
		subchannel := getSubchannel(endpoint)
		subchannel.cluster.slots.releaseSlot(subchannel)
	}
}

func getSubchannel(endpoint *pool.Endpoint) *Subchannel { return endpoint.Subchannel().(*Subchannel) }

// SlotRequest acquires the slots of one request, and is its entry in the SlotQueue. It implements pool.Limiter.
// Its methods must not be called concurrently.
type SlotRequest struct {
	// queue is not nil from Enqueue to Dequeue. In between, its lock guards the other fields.
	queue   *SlotQueue
	element *list.Element // nil once the queue has removed the request
	waiter  PendingRequest
	// queuedAt is when the request first entered a queue, or 0.
	queuedAt   time.Duration
	isTimedOut bool
	candidates pool.Candidates

	// endpoint is the one on which slot is held, or nil.
	endpoint *pool.Endpoint
	slot     Slot
}

// Acquire implements pool.Limiter. It prefers a slot that the queue has granted.
func (r *SlotRequest) Acquire(selected *pool.Endpoint, candidates pool.Candidates) *pool.Endpoint {
	if r.endpoint != nil && candidates.Contains(r.endpoint) {
		return r.endpoint
	}
	r.ReleaseSlot()
	for selected != nil {
		isAcquired := r.tryAcquire(selected)
		if isAcquired {
			return selected
		}
		selected = findFreeEndpoint(candidates)
	}
	r.candidates = candidates
	return nil
}

// findFreeEndpoint returns the candidate with the fewest slots in use, or nil if all are at their limit.
func findFreeEndpoint(candidates pool.Candidates) (best *pool.Endpoint) {
	var minCount int32
	for endpoint := range candidates.All() {
		subchannel := getSubchannel(endpoint)
		slot, limit := subchannel.getLimit()
		count := subchannel.slotCount.Load()
		if (slot == noSlot || count < limit) && (best == nil || count < minCount) {
			best, minCount = endpoint, count
		}
	}
	return best
}

// tryAcquire takes a slot of endpoint, and reports whether one was free.
func (r *SlotRequest) tryAcquire(endpoint *pool.Endpoint) bool {
	subchannel := getSubchannel(endpoint)
	slot, limit := subchannel.getLimit()
	for isAcquired := slot == noSlot; !isAcquired; {
		count := subchannel.slotCount.Load()
		if count >= limit {
			return false
		}
		isAcquired = subchannel.slotCount.CompareAndSwap(count, count+1)
	}
	r.endpoint, r.slot = endpoint, slot
	return true
}

// getLimit returns the kind of slot that a request takes, and how many there are. With noSlot there is no limit.
func (s *Subchannel) getLimit() (Slot, int32) {
	queue := &s.cluster.slots
	if limit := queue.maxRequests.Load(); limit > 0 {
		return slotUntilEnd, limit
	}
	if s.dialHTTP1 == nil { // HTTP/2 multiplexes its requests.
		return noSlot, 0
	}
	return slotUntilResponse, queue.defaultLimit.Load()
}

// TakeSlot transfers the slot of a successful pick to the caller, who must release it.
func (r *SlotRequest) TakeSlot() Slot {
	slot := r.slot
	r.endpoint, r.slot = nil, noSlot
	return slot
}

// ReleaseSlot releases the slot that r holds, if any. r must not be queued.
func (r *SlotRequest) ReleaseSlot() {
	r.slot.Release(r.endpoint)
	r.endpoint = nil
}

// IsQueued reports whether Dequeue must be called.
func (r *SlotRequest) IsQueued() bool { return r.queue != nil }

// Dequeue ends the wait. It returns the endpoint on which the queue has granted r a slot, or nil.
// The error is ErrQueueTimeout if the queue has refused the request.
func (r *SlotRequest) Dequeue() (*pool.Endpoint, error) {
	queue := r.queue
	queue.mu.Lock()
	defer queue.mu.Unlock()
	if r.element != nil {
		queue.remove(r)
	}
	r.queue = nil
	if r.isTimedOut {
		return nil, ErrQueueTimeout
	}
	return r.endpoint, nil
}

// markQueued records the time of the request's first Enqueue.
func (r *SlotRequest) markQueued() {
	if r.queuedAt == 0 {
		r.queuedAt = netio.Now()
	}
}
