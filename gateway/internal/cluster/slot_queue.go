package cluster

import (
	"container/list"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/usherlb/usher/gateway/internal/netio"
	"github.com/usherlb/usher/internal/pool"
)

const (
	// queueTickInterval is how often a non-empty queue updates the default limit and applies queueTimeout.
	queueTickInterval = 100 * time.Millisecond
	// queueTimeout bounds the wait for a saturated service under the default limit. It exceeds maxGrowthInterval.
	queueTimeout = 5 * time.Second
)

// The reasons for which a SlotQueue refuses a request.
var (
	ErrQueueFull    = errors.New("every instance is at its request limit, and max_pending requests are queued")
	ErrQueueTimeout = errors.New("the service is saturated, and the request was queued for " + queueTimeout.String())
)

// Limits bound the requests of one service. The zero value selects the defaults.
type Limits struct {
	// MaxRequests bounds the requests in flight on each endpoint. With 0, an adaptive limit
	// bounds the requests that await response headers from each HTTP/1.1 endpoint.
	MaxRequests int
	// MaxPending bounds the requests that wait for a slot. Nil means no limit.
	MaxPending *int
}

// SlotQueue holds the requests whose candidates are all at their request limit. It binds late: a
// freed slot goes to the oldest request that may use its endpoint, and wakes only that request.
type SlotQueue struct {
	connManager *netio.ConnManager

	maxRequests, defaultLimit atomic.Int32
	length                    atomic.Int32 // written with mu held
	// generation counts the calls of notifyAll, after which candidates are invalid.
	generation   atomic.Uint64
	lastQueuedAt atomic.Int64

	mu         sync.Mutex // acquired after a request's own mutex
	maxPending int
	// byCandidates holds no empty list. Each is of *SlotRequest, sorted by queuedAt.
	byCandidates map[pool.Candidates]*list.List
	controller   limitController
	timer        *time.Timer // nil unless a tick is due
}

func (q *SlotQueue) init(connManager *netio.ConnManager, limits Limits) {
	q.connManager, q.byCandidates = connManager, map[pool.Candidates]*list.List{}
	q.defaultLimit.Store(initialLimit)
	q.SetLimits(limits)
}

// SetLimits replaces the limits. Requests that are in flight or queued remain so.
func (q *SlotQueue) SetLimits(limits Limits) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.maxPending = math.MaxInt
	if limits.MaxPending != nil {
		q.maxPending = *limits.MaxPending
	}
	q.maxRequests.Store(int32(min(limits.MaxRequests, math.MaxInt32)))
	q.grantAll()
}

// Length returns the number of queued requests.
func (q *SlotQueue) Length() int { return int(q.length.Load()) }

// Generation returns the number of picker updates so far. Read it before the pick, and pass it to Enqueue.
func (q *SlotQueue) Generation() uint64 { return q.generation.Load() }

// Enqueue adds r, whose pick returned pool.ErrAtCapacity. waiter is called at most once, and must then call r.Dequeue.
// If the picker has been updated since generation, r is not queued, and the caller must pick again.
func (q *SlotQueue) Enqueue(r *SlotRequest, waiter PendingRequest, generation uint64) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.generation.Load() != generation {
		return nil
	}
	if r.queuedAt == 0 && q.Length() >= q.maxPending { // A picker update must not displace a queued request.
		return ErrQueueFull
	}
	r.markQueued()
	r.queue, r.waiter = q, waiter
	q.insert(r)
	if q.timer == nil {
		q.controller = limitController{grownAt: netio.Now()}
		q.timer = time.AfterFunc(queueTickInterval, q.onTick)
	}
	q.grantCandidates(r.candidates) // A slot may have been freed since the pick.
	return nil
}

// insert adds r in the order of queuedAt. q.mu is held.
func (q *SlotQueue) insert(r *SlotRequest) {
	requests := q.byCandidates[r.candidates]
	if requests == nil {
		requests = list.New()
		q.byCandidates[r.candidates] = requests
	}
	q.length.Add(1)
	for previous := requests.Back(); previous != nil; previous = previous.Prev() {
		if previous.Value.(*SlotRequest).queuedAt <= r.queuedAt {
			r.element = requests.InsertAfter(r, previous)
			return
		}
	}
	r.element = requests.PushFront(r)
}

// remove removes r. q.mu is held.
func (q *SlotQueue) remove(r *SlotRequest) {
	requests := q.byCandidates[r.candidates]
	requests.Remove(r.element)
	r.element = nil
	q.length.Add(-1)
	if requests.Len() == 0 {
		delete(q.byCandidates, r.candidates)
	}
}

// wake removes r and calls its waiter on another goroutine, since the caller may hold a request's mutex. q.mu is held.
func (q *SlotQueue) wake(r *SlotRequest) {
	q.remove(r)
	q.connManager.Go(r.waiter.OnPickerUpdate)
}

func getOldest(requests *list.List) *SlotRequest { return requests.Front().Value.(*SlotRequest) }

func (q *SlotQueue) releaseSlot(subchannel *Subchannel) {
	slotCount := subchannel.slotCount.Add(-1)
	switch {
	case q.length.Load() > 0:
		q.mu.Lock()
		defer q.mu.Unlock()
		q.grantSlots(subchannel.endpoint)
	case slotCount == 0 && q.defaultLimit.Load() > initialLimit && netio.Now()-time.Duration(q.lastQueuedAt.Load()) > limitTTL:
		q.defaultLimit.Store(initialLimit)
	}
}

// grantSlots gives the free slots of endpoint to the oldest requests that may use them. q.mu is held.
func (q *SlotQueue) grantSlots(endpoint *pool.Endpoint) {
	for {
		var oldest *SlotRequest
		for candidates, requests := range q.byCandidates {
			if r := getOldest(requests); (oldest == nil || r.queuedAt < oldest.queuedAt) && candidates.Contains(endpoint) {
				oldest = r
			}
		}
		if oldest == nil {
			return
		}
		isAcquired := oldest.tryAcquire(endpoint)
		if !isAcquired {
			return
		}
		q.wake(oldest)
	}
}

// grantCandidates grants the free slots of each candidate. q.mu is held.
func (q *SlotQueue) grantCandidates(candidates pool.Candidates) {
	for q.byCandidates[candidates] != nil {
		endpoint := findFreeEndpoint(candidates)
		if endpoint == nil {
			return
		}
		q.grantSlots(endpoint)
	}
}

// grantAll grants the slots that a higher limit has added. q.mu is held.
func (q *SlotQueue) grantAll() {
	for candidates := range q.byCandidates {
		q.grantCandidates(candidates)
	}
}

func (q *SlotQueue) recordLatency(latency time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.controller.recordLatency(latency)
}

func (q *SlotQueue) onTick() {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := netio.Now()
	q.lastQueuedAt.Store(int64(now))
	if q.Length() == 0 {
		q.timer = nil
		return
	}
	q.timer.Reset(queueTickInterval)
	if q.maxRequests.Load() > 0 {
		return
	}
	q.defaultLimit.Store(q.controller.updateLimit(q.defaultLimit.Load(), now))
	q.grantAll()
	if !q.controller.isSaturated() {
		return
	}
	for _, requests := range q.byCandidates {
		for requests.Len() > 0 && now-getOldest(requests).queuedAt > queueTimeout {
			getOldest(requests).isTimedOut = true
			q.wake(getOldest(requests))
		}
	}
}

// notifyAll makes every request pick again, the oldest of each list first.
func (q *SlotQueue) notifyAll() {
	q.mu.Lock()
	q.generation.Add(1)
	waiters := make([]PendingRequest, 0, q.Length())
	for _, requests := range q.byCandidates {
		for requests.Len() > 0 {
			r := getOldest(requests)
			q.remove(r)
			waiters = append(waiters, r.waiter)
		}
	}
	q.mu.Unlock()
	for _, waiter := range waiters {
		waiter.OnPickerUpdate()
	}
}
