package embedded

import (
	"errors"
	"sync"

	"github.com/usherlb/usher/zoo/internal/wire"
)

const (
	framePrefixBytes = 4
	// highWatermarkBytes is the amount of queued output above which a connection's requests are not read.
	highWatermarkBytes = 1 << 20
	// maxQueuedBytes is the amount of queued output above which the connection is closed. Only watch events can
	// reach it, because they result from other clients' writes and have no backpressure.
	maxQueuedBytes = 32 << 20
)

var errNotReading = errors.New("it has left more than 32 MiB of output unread")

// sendQueue is a connection's bounded output queue. push never blocks.
type sendQueue struct {
	closeConn func(cause error) // closes the connection without blocking
	budget    *bufferBudget

	mu       sync.Mutex
	changed  sync.Cond
	frames   wire.Record
	zxid     int64 // frames may be sent once this zxid is on disk
	isClosed bool
}

func newSendQueue(closeConn func(error), budget *bufferBudget) *sendQueue {
	queue := &sendQueue{closeConn: closeConn, budget: budget}
	queue.changed.L = &queue.mu
	return queue
}

// push queues a record that reveals the state as of zxid.
func (queue *sendQueue) push(zxid int64, record wire.Record) {
	// The charge precedes the append, because the writer may release it at once.
	queue.budget.charge(queue, framePrefixBytes+len(record))
	queue.mu.Lock()
	isFull := len(queue.frames) > maxQueuedBytes
	if !isFull && !queue.isClosed {
		queue.frames, queue.zxid = queue.frames.Buffer(record), zxid
		queue.changed.Broadcast()
	}
	queue.mu.Unlock()
	if isFull {
		queue.abort(errNotReading)
	}
}

// take waits for output and returns all of it, or nil once the queue is closed and empty.
func (queue *sendQueue) take() (frames []byte, zxid int64) {
	queue.mu.Lock()
	defer queue.mu.Unlock()
	for queue.frames == nil && !queue.isClosed {
		queue.changed.Wait()
	}
	frames, queue.frames = queue.frames, nil
	queue.changed.Broadcast()
	return frames, queue.zxid
}

// waitForCapacity waits until another request may be read. It reports false if the queue is closed.
func (queue *sendQueue) waitForCapacity() bool {
	queue.mu.Lock()
	defer queue.mu.Unlock()
	for len(queue.frames) > highWatermarkBytes && !queue.isClosed {
		queue.changed.Wait()
	}
	return !queue.isClosed
}

// close rejects further output. Queued output can still be taken.
func (queue *sendQueue) close() {
	queue.mu.Lock()
	defer queue.mu.Unlock()
	queue.isClosed = true
	queue.changed.Broadcast()
}

// abort closes the connection without sending what is queued.
func (queue *sendQueue) abort(cause error) {
	queue.close()
	queue.closeConn(cause)
}
