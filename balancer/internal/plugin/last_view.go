package plugin

import (
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/zoo"
)

const (
	// maxLastViews bounds the targets of one scheme whose views outlive their resolvers.
	maxLastViews = 4096
	// lastViewDelay is how long a connected ZooKeeper has to respond before the last view is used.
	lastViewDelay = time.Second
)

// viewCache holds the last view of each target. gRPC closes the resolver of an idle
// connection and builds another for the next call, when ZooKeeper may be unavailable.
type viewCache = lru.Cache[string, *registry.View]

func newViewCache() *viewCache {
	cache, _ := lru.New[string, *registry.View](maxLastViews) // It fails only for a size below 1.
	return cache
}

// saveLastView stores the current view, marked like a snapshot so that its instances must match their ids.
func (r *serviceResolver) saveLastView() {
	if r.lastView == nil {
		return
	}
	view := *r.lastView
	if view.Restored.IsZero() {
		view.Restored = time.Now()
	}
	r.lastViews.Add(r.cacheKey, &view)
}

// getFallbackView returns the target's last view, or nil if there is none or a live one is expected soon.
func (r *serviceResolver) getFallbackView(waited time.Duration) *registry.View {
	status, _ := r.reg.Zoo().Status()
	isUnavailable := status.State != zoo.Connected && (status.Err != nil || waited >= firstViewGrace)
	if !isUnavailable && waited < lastViewDelay {
		return nil
	}
	view, _ := r.lastViews.Get(r.cacheKey)
	return view
}
