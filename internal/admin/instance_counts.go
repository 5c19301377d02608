package admin

import (
	"sync"
	"time"

	"github.com/usherlb/usher/internal/pool"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/stats"
)

const (
	// maxUncachedServices is the number of services up to which an overview bypasses the cache.
	maxUncachedServices = 200
	// instanceCountsTTL is how long a larger overview reuses the counts of a service whose view is unchanged.
	instanceCountsTTL = 5 * time.Second
)

func countInstances(instances []pool.EndpointStatus) InstanceCounts {
	counts := InstanceCounts{States: map[string]int{}}
	for _, e := range instances {
		counts.States[e.State]++
		counts.InFlight += e.InFlight
		if e.State != stats.StateDraining {
			counts.Instances++
		}
		if e.Degraded {
			counts.Degraded++
		}
	}
	return counts
}

// instanceCountsCache bounds the cost of polling the overview of a large registry.
type instanceCountsCache struct {
	mu      sync.Mutex
	entries map[string]cachedCounts
	// lastEventID is the newest event that entries reflect.
	lastEventID uint64
}

type cachedCounts struct {
	InstanceCounts
	view      *registry.View
	isRouted  bool
	countedAt time.Time
}

// fill sets the InstanceCounts of statuses, which are all the services of snapshot.
func (c *instanceCountsCache) fill(snapshot *statusSnapshot, statuses []serviceStatus) {
	c.mu.Lock()
	defer c.mu.Unlock()
	events, lastEventID := snapshot.gateway.Events(c.lastEventID)
	for _, event := range events {
		delete(c.entries, event.Service)
	}
	entries := make(map[string]cachedCounts, len(statuses))
	for i := range statuses {
		status := &statuses[i]
		entry := c.entries[status.Name]
		isValid := len(statuses) > maxUncachedServices && snapshot.time.Sub(entry.countedAt) < instanceCountsTTL &&
			entry.isRouted == status.Routed && status.view.EqualIgnoringLoad(entry.view)
		if !isValid {
			entry = cachedCounts{InstanceCounts: countInstances(status.listEndpoints()), isRouted: status.Routed, countedAt: snapshot.time}
		}
		entry.view = status.view
		entries[status.Name], status.InstanceCounts = entry, entry.InstanceCounts
	}
	c.entries, c.lastEventID = entries, lastEventID
}
