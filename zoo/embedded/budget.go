package embedded

import (
	"errors"
	"sync"
)

const (
	// maxBufferedBytes bounds the output and the incomplete requests of all connections.
	maxBufferedBytes = 64 << 20
	// minEvictedBytes protects a connection that holds only a few small replies.
	minEvictedBytes = 16 << 10
)

var errBudgetExceeded = errors.New("it was the longest stalled while all connections buffered more than 64 MiB")

// bufferBudget tracks the buffered bytes of all connections. The zero value is ready for use.
type bufferBudget struct {
	mu         sync.Mutex
	totalBytes int
	accounts   map[*sendQueue]bufferAccount
	clock      uint64 // logical; orders the accounts by their last progress
}

type bufferAccount struct {
	bytes      int
	progressAt uint64
}

// charge adds n bytes to the account of queue. Above maxBufferedBytes it aborts the connections
// that have been stalled for longest. The caller must hold no sendQueue's lock.
func (b *bufferBudget) charge(queue *sendQueue, n int) {
	b.mu.Lock()
	account, exists := b.accounts[queue]
	if !exists {
		account.progressAt = b.tick()
	}
	account.bytes += n
	if b.accounts == nil {
		b.accounts = map[*sendQueue]bufferAccount{}
	}
	b.accounts[queue] = account
	b.totalBytes += n
	evicted := b.evictStalled()
	b.mu.Unlock()
	for _, stalled := range evicted {
		stalled.abort(errBudgetExceeded)
	}
}

// release subtracts n bytes from the account of queue, or its whole balance if that is less.
func (b *bufferBudget) release(queue *sendQueue, n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	bytes := b.accounts[queue].bytes
	b.totalBytes -= min(n, bytes)
	if n >= bytes {
		delete(b.accounts, queue)
	} else {
		b.accounts[queue] = bufferAccount{bytes: bytes - n, progressAt: b.tick()}
	}
}

func (b *bufferBudget) tick() uint64 {
	b.clock++
	return b.clock
}

// evictStalled removes accounts until the total is within the limit, and returns their queues. The caller holds mu.
func (b *bufferBudget) evictStalled() (evicted []*sendQueue) {
	for b.totalBytes > maxBufferedBytes {
		var oldest *sendQueue
		for queue, account := range b.accounts {
			if account.bytes >= minEvictedBytes && (oldest == nil || account.progressAt < b.accounts[oldest].progressAt) {
				oldest = queue
			}
		}
		if oldest == nil {
			break
		}
		b.totalBytes -= b.accounts[oldest].bytes
		delete(b.accounts, oldest)
		evicted = append(evicted, oldest)
	}
	return evicted
}
