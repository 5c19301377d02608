package plugin

import (
	"sync"

	"github.com/usherlb/usher/internal/pool"
	"github.com/usherlb/usher/registry"
)

// viewFeed passes a resolver's later views directly to its pools. Each update through gRPC
// would apply the service config again, which refills the tokens of retryThrottling.
type viewFeed struct {
	mu    sync.Mutex
	pools map[*pool.Pool]struct{}
}

// subscribe updates p with each published view, until unsubscribe returns.
func (f *viewFeed) subscribe(p *pool.Pool) (unsubscribe func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.pools == nil {
		f.pools = map[*pool.Pool]struct{}{}
	}
	f.pools[p] = struct{}{}
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.pools, p)
	}
}

// publish reports whether any pool received the view.
func (f *viewFeed) publish(view *registry.View) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	for p := range f.pools {
		p.Update(view)
	}
	return len(f.pools) > 0
}
