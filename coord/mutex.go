package coord

import (
	"context"

	"github.com/usherlb/usher/zoo"
)

// Mutex is a fair lock across processes, which interoperates with Curator's InterProcessMutex. Every call
// is a separate contender, so goroutines may share a Mutex, and it is not reentrant.
type Mutex struct {
	queue    lockQueue
	holderID []byte
}

// NewMutex returns the mutex at path.
func NewMutex(z *zoo.Client, path string) *Mutex {
	return &Mutex{lockQueue{z, path}, []byte(GetDefaultID())}
}

// WithID returns the same mutex, whose contenders [ListContenders] shows as id in place of HOST:PID.
func (m *Mutex) WithID(id string) *Mutex { return &Mutex{m.queue, []byte(id)} }

// Lock waits for the lock. ctx bounds only the wait.
func (m *Mutex) Lock(ctx context.Context) (*LockHandle, error) {
	return m.queue.acquire(ctx, lockRequest{lockType: mutexLock, data: m.holderID})
}

// TryLock is Lock that fails with [ErrLocked] rather than wait for another contender.
func (m *Mutex) TryLock(ctx context.Context) (*LockHandle, error) {
	return m.queue.acquire(ctx, lockRequest{lockType: mutexLock, data: m.holderID, isNonBlocking: true})
}

// RWMutex is a fair lock for one writer or many readers, which interoperates with Curator's
// InterProcessReadWriteLock. A reader waits for earlier writers, so neither kind starves. Like [Mutex], it is not
// reentrant.
type RWMutex struct {
	queue    lockQueue
	holderID []byte
}

// NewRWMutex returns the read-write lock at path.
func NewRWMutex(z *zoo.Client, path string) *RWMutex {
	return &RWMutex{lockQueue{z, path}, []byte(GetDefaultID())}
}

// WithID is like [Mutex.WithID].
func (m *RWMutex) WithID(id string) *RWMutex { return &RWMutex{m.queue, []byte(id)} }

// Lock waits for exclusive access. ctx bounds only the wait.
func (m *RWMutex) Lock(ctx context.Context) (*LockHandle, error) {
	return m.queue.acquire(ctx, lockRequest{lockType: writeLock, data: m.holderID})
}

// TryLock is Lock that fails with [ErrLocked] rather than wait for another contender.
func (m *RWMutex) TryLock(ctx context.Context) (*LockHandle, error) {
	return m.queue.acquire(ctx, lockRequest{lockType: writeLock, data: m.holderID, isNonBlocking: true})
}

// RLock waits for shared access. ctx bounds only the wait.
func (m *RWMutex) RLock(ctx context.Context) (*LockHandle, error) {
	return m.queue.acquire(ctx, lockRequest{lockType: readLock, data: m.holderID})
}

// TryRLock is RLock that fails with [ErrLocked] rather than wait for a writer.
func (m *RWMutex) TryRLock(ctx context.Context) (*LockHandle, error) {
	return m.queue.acquire(ctx, lockRequest{lockType: readLock, data: m.holderID, isNonBlocking: true})
}
