package netio

import "time"

const queueChunkBytes = 16 << 10

// Queue holds body bytes that cannot be written yet, and charges them to the memory budget.
// The zero value is empty.
type Queue struct {
	chunks         []*buffer
	offset         int // into chunks[0]
	size           int
	chargedBytes   int
	lastProgressAt time.Duration // see StalledSince
}

// Len returns the number of bytes held.
func (q *Queue) Len() int { return q.size }

// ChargedBytes returns the capacity of the queue's buffers.
func (q *Queue) ChargedBytes() int { return q.chargedBytes }

// StalledSince returns the time of the last Pop, or of the Push that found the queue empty.
func (q *Queue) StalledSince() time.Duration { return q.lastProgressAt }

// Push copies p to the end.
func (q *Queue) Push(manager *ConnManager, p []byte) {
	if q.size == 0 {
		q.lastProgressAt = Now()
	}
	q.size += len(p)
	for len(p) > 0 {
		n := len(q.chunks)
		if n == 0 || len(q.chunks[n-1].data) == cap(q.chunks[n-1].data) {
			q.chunks = append(q.chunks, newBuffer(min(q.size, queueChunkBytes)))
			manager.AddBytes(cap(q.chunks[n].data))
			q.chargedBytes += cap(q.chunks[n].data)
			n++
		}
		last := q.chunks[n-1]
		copyBytes := min(len(p), cap(last.data)-len(last.data))
		last.data = append(last.data, p[:copyBytes]...)
		p = p[copyBytes:]
	}
}

// Front returns the unread bytes of the first chunk. The queue must not be empty.
func (q *Queue) Front() []byte { return q.chunks[0].data[q.offset:] }

// Pop removes n of the bytes that Front returned.
func (q *Queue) Pop(manager *ConnManager, n int) {
	q.size -= n
	q.offset += n
	q.lastProgressAt = Now()
	if first := q.chunks[0]; q.offset == len(first.data) {
		manager.AddBytes(-cap(first.data))
		q.chargedBytes -= cap(first.data)
		first.free()
		q.chunks[0] = nil
		q.chunks, q.offset = q.chunks[1:], 0
	}
}

// Consume empties the queue, and calls callback with its bytes in one slice, which is valid during the call.
func (q *Queue) Consume(manager *ConnManager, callback func([]byte)) {
	joined := newBuffer(q.size)
	defer joined.free()
	for q.size > 0 {
		joined.data = append(joined.data, q.Front()...)
		q.Pop(manager, len(q.Front()))
	}
	callback(joined.data)
}

// Clear empties the queue.
func (q *Queue) Clear(manager *ConnManager) {
	for q.size > 0 {
		q.Pop(manager, len(q.Front()))
	}
}
