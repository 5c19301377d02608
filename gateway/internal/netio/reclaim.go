package netio

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// releaseTimeout bounds the wait for closed connections to return their memory.
const releaseTimeout = 100 * time.Millisecond

// ceiling pauses every reader while the charged bytes exceed limit, until the ConnManager has
// reset stalled streams. Admission control alone cannot enforce the budget: the responses to
// thousands of admitted requests can arrive between two ticks.
type ceiling struct {
	limit atomic.Int64 // 0 while ConnManager.Run is not running

	// These are set before limit is.
	exceeded chan struct{} // wakes ConnManager.Run
	pressure chan struct{} // wakes MemoryBudget.collectGarbage

	mu      sync.Mutex
	resumed chan struct{} // closed and replaced after each pass
}

func (c *ceiling) start(limit int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.exceeded, c.pressure, c.resumed = make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{})
	c.limit.Store(limit)
}

// resume sets the limit and wakes the paused readers.
func (c *ceiling) resume(limit int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.limit.Store(limit)
	close(c.resumed)
	c.resumed = make(chan struct{})
}

func (m *MemoryBudget) exceedsCeiling() bool {
	limit := m.ceiling.limit.Load()
	return limit > 0 && m.BufferedBytes() > limit
}

// waitBelowCeiling blocks while the ceiling is exceeded and exempt is false. The caller holds no lock.
func (m *MemoryBudget) waitBelowCeiling(exempt *atomic.Bool) {
	if !m.AboveSoftLimit() || m.ceiling.limit.Load() == 0 {
		return
	}
	Signal(m.ceiling.pressure)
	for m.exceedsCeiling() && !exempt.Load() {
		m.ceiling.mu.Lock()
		resumed, stillExceeded := m.ceiling.resumed, m.exceedsCeiling()
		Signal(m.ceiling.exceeded)
		m.ceiling.mu.Unlock()
		if stillExceeded {
			<-resumed
		}
	}
}

// enforceCeiling resets streams until the ceiling is no longer exceeded, and resumes the readers. If the remaining
// memory cannot be reclaimed, it raises the ceiling until the next tick, so that traffic can drain the buffers.
func (m *ConnManager) enforceCeiling(grace time.Duration) {
	if m.exceedsCeiling() {
		abortCount := m.resetStalledStreams(m.listConns(), Now(), grace)
		m.ceiling.resume(m.ceiling.limit.Load()) // The readers of aborted connections free their buffers.
		deadline := Now() + releaseTimeout
		for abortCount > 0 && m.exceedsCeiling() && Now() < deadline {
			time.Sleep(time.Millisecond)
		}
	}
	limit := m.ceiling.limit.Load()
	if buffered := m.BufferedBytes(); buffered > limit {
		limit = buffered + m.Limits.MaxBufferBytes/16
	}
	m.ceiling.resume(limit)
}

// resetStalledStreams resets the longest stalled streams if the hard limit is exceeded, and returns their number.
// A stream that made progress within grace is slow, not stalled, and is reset only above MaxBufferBytes.
func (m *MemoryBudget) resetStalledStreams(conns []Conn, now, grace time.Duration) (abortCount int) {
	var stalls []Stall
	for _, c := range conns {
		stalls = c.AppendStalls(now, stalls)
	}
	if !m.AboveHardLimit() {
		return 0
	}
	// A closed connection releases its memory asynchronously, so track the remaining bytes here.
	remaining := m.BufferedBytes()
	target := m.Limits.MaxBufferBytes / 8 * 5
	overBudget := remaining > max(m.Limits.MaxBufferBytes, minCeiling)
	slices.SortFunc(stalls, func(a, b Stall) int { return cmp.Compare(a.Since, b.Since) })
	for _, stall := range stalls {
		if remaining <= target {
			break
		}
		slow := now-stall.Since < grace
		if slow && (!overBudget || stall.Bytes <= smallBufferBytes && stall.Since >= now) {
			continue // The second case is a small write that has just been queued.
		}
		stall.Abort()
		abortCount++
		remaining = min(remaining-int64(stall.Bytes), m.BufferedBytes())
	}
	return abortCount
}

// minCeiling allows for one stream's largest window, however small MaxBufferBytes is.
const minCeiling = 5 << 20

// ErrStalled resets a stream that made no progress while the memory budget was exhausted.
var ErrStalled = errors.New("stalled while the gateway's buffers were full")

// Stall is a stream or a connection that holds memory.
type Stall struct {
	// Since is the time of the last progress, on the clock of Now.
	Since time.Duration
	// Bytes is approximately the memory that Abort frees.
	Bytes int
	Abort func()
}
