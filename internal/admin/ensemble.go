package admin

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/usherlb/usher/zoo"
)

const (
	// serverStatusTTL is the minimum interval between queries to ZooKeeper, regardless of the number of clients.
	serverStatusTTL    = 5 * time.Second
	serverQueryTimeout = 2 * time.Second
	// refreshWaitTimeout bounds a request's wait for a refresh, so that an unresponsive ZooKeeper does not delay it.
	refreshWaitTimeout = 100 * time.Millisecond
)

// ensemble tracks the ZooKeeper connection and caches the status of each server.
type ensemble struct {
	zoo *zoo.Client
	// disconnectedAt is when the connection broke, or nil. The client's Status.Since resets when the session expires.
	disconnectedAt atomic.Pointer[time.Time]

	// refreshes carries channels that runRefreshLoop closes once cache is current.
	refreshes chan chan struct{}
	cache     atomic.Pointer[serverStatusCache]
}

type serverStatusCache struct {
	servers []ServerStatus
	time    time.Time
}

func (e *ensemble) watchSession(ctx context.Context) {
	for {
		status, changed := e.zoo.Status()
		if status.State == zoo.Connected {
			e.disconnectedAt.Store(nil)
		} else {
			e.disconnectedAt.CompareAndSwap(nil, &status.Since)
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// describeView returns the freshness of the gateway's view. snapshotAge is 0 unless the view was read from disk.
func (e *ensemble) describeView(hasCatalog bool, snapshotAge time.Duration) View {
	view := View{State: ViewLive}
	switch disconnectedAt := e.disconnectedAt.Load(); {
	case snapshotAge > 0:
		view = View{State: ViewSnapshot, AgeSeconds: snapshotAge.Seconds()}
	case !hasCatalog:
		view = View{State: ViewNone}
	case disconnectedAt != nil:
		view = View{State: ViewStale, AgeSeconds: time.Since(*disconnectedAt).Seconds()}
	}
	if status, _ := e.zoo.Status(); status.Err != nil {
		view.Error = status.Err.Error()
	}
	return view
}

// getServerStatuses returns the cached statuses. If they have expired, it
// starts a refresh and waits for it for at most refreshWaitTimeout.
func (e *ensemble) getServerStatuses(ctx context.Context) []ServerStatus {
	done := make(chan struct{})
	last := e.cache.Load()
	if last == nil || time.Since(last.time) >= serverStatusTTL {
		ctx, cancel := context.WithTimeout(ctx, refreshWaitTimeout)
		defer cancel()
		select {
		case e.refreshes <- done:
		case <-ctx.Done():
		}
		select {
		case <-done:
		case <-ctx.Done():
		}
		last = e.cache.Load()
	}
	if last == nil {
		return []ServerStatus{}
	}
	return last.servers
}

// runRefreshLoop serves e.refreshes until ctx is done.
func (e *ensemble) runRefreshLoop(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case done := <-e.refreshes:
			if last := e.cache.Load(); last == nil || time.Since(last.time) >= serverStatusTTL {
				queryCtx, cancel := context.WithTimeout(ctx, serverQueryTimeout)
				servers := QueryServers(queryCtx, e.zoo)
				cancel()
				e.cache.Store(&serverStatusCache{servers, time.Now()})
			}
			close(done)
		}
	}
}

// QueryServers queries the role of each server in the connect string of client.
func QueryServers(ctx context.Context, client *zoo.Client) (statuses []ServerStatus) {
	for _, m := range client.Members(ctx) {
		status := ServerStatus{Address: m.Address, Role: m.Role, LatencyMs: toMilliseconds(m.Latency)}
		if m.Err != nil {
			status.Error = m.Err.Error()
		}
		statuses = append(statuses, status)
	}
	return statuses
}

func toMilliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
