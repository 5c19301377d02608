package netio

import (
	"context"
	"runtime"
	"runtime/metrics"
	"time"
)

// garbageCheckInterval is the minimum interval between two readings of the heap size.
const garbageCheckInterval = 10 * time.Millisecond

// collectGarbage runs until ctx ends. After each signal on pressure, it starts a collection if the heap exceeds the
// live heap by a quarter of the live heap or of the budget, whichever is larger. The runtime would let the
// heap double, so the garbage of rejected requests would take as much memory again as the whole budget.
func (m *MemoryBudget) collectGarbage(ctx context.Context, pressure <-chan struct{}) {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/objects:bytes"}}
	for {
		select {
		case <-ctx.Done():
			return
		case <-pressure:
		}
		metrics.Read(samples)
		liveBytes, heapBytes := samples[0].Value.Uint64(), samples[1].Value.Uint64()
		if heapBytes > liveBytes+max(liveBytes, uint64(m.Limits.MaxBufferBytes))/4 {
			runtime.GC()
		}
		time.Sleep(garbageCheckInterval)
	}
}
