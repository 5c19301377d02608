package cluster

import (
	"container/list"
	"sync"
	"sync/atomic"
)

// PendingRequest is a request whose pick returned pool.ErrPending.
type PendingRequest interface {
	// OnPickerUpdate is called at most once per Enqueue, after the request has left
	// the queue and without the queue's lock. The request should pick again.
	OnPickerUpdate()
}

// PendingQueue holds requests until the pool's next picker update. The zero value is empty.
type PendingQueue struct {
	generation atomic.Uint64
	mu         sync.Mutex // acquired after a request's own mutex
	requests   list.List  // of PendingRequest
}

// Generation returns the number of picker updates so far. Read it before the pick, and pass it to Enqueue.
func (q *PendingQueue) Generation() uint64 { return q.generation.Load() }

// Enqueue adds request and returns its element. If the picker has been
// updated since generation, it returns nil, and the caller must pick again.
func (q *PendingQueue) Enqueue(request PendingRequest, generation uint64) *list.Element {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.generation.Load() != generation {
		return nil
	}
	return q.requests.PushBack(request)
}

// Remove removes element. If a picker update has already removed it, OnPickerUpdate may still be called.
func (q *PendingQueue) Remove(element *list.Element) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.requests.Remove(element)
}

func (q *PendingQueue) notifyAll() {
	q.mu.Lock()
	q.generation.Add(1)
	requests := make([]PendingRequest, 0, q.requests.Len())
	for q.requests.Len() > 0 {
		request := q.requests.Remove(q.requests.Front())
		requests = append(requests, request.(PendingRequest))
	}
	q.mu.Unlock()
	for _, request := range requests {
		request.OnPickerUpdate()
	}
}
