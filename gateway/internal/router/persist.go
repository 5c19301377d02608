package router

import (
	"context"
	"time"

	"github.com/usherlb/usher/gateway/internal/netio"
	"github.com/usherlb/usher/internal/routing"
)

const (
	// defaultStateName is the registry state name of the saved routes, without Options.StateName.
	defaultStateName = "routes"
	// minPersistInterval separates writes, so that a deploy causes few.
	minPersistInterval = 500 * time.Millisecond
	// maxPersistInterval is how often unchanged declarations are saved, to record that their services still exist.
	maxPersistInterval = time.Minute
)

// loadDeclarations falls back to defaultStateName if nothing is saved under r.stateName.
func (r *Router) loadDeclarations() (map[string]routing.SavedService, error) {
	data, err := r.reg.LoadState(r.stateName)
	if err == nil && data == nil {
		data, err = r.reg.LoadState(defaultStateName)
	}
	if err != nil || data == nil {
		return nil, err
	}
	return routing.DecodeSaved(data)
}

// restoreDeclarations adds the declarations that the previous process saved.
func (r *Router) restoreDeclarations() {
	savedServices, err := r.loadDeclarations()
	if err != nil {
		r.log.Warn("ignoring the saved routes", "error", err)
	}
	r.updateAndReconcile(func() bool {
		for name, saved := range savedServices {
			if r.config.getServiceKind(name).isNative() {
				r.getOrAddService(name).declarations.Restore(saved, netio.Now(), time.Now())
			}
		}
		return len(savedServices) > 0
	})
}

// runPersistLoop saves the declarations when they change, and once more when ctx ends.
func (r *Router) runPersistLoop(ctx context.Context) {
	var previousErr error
	for {
		select {
		case <-r.declarationsChanged:
		case <-time.After(maxPersistInterval):
		case <-ctx.Done():
		}
		isFinal := ctx.Err() != nil
		err := r.saveDeclarations()
		if err != nil && previousErr == nil {
			r.log.Warn("cannot save the routes", "error", err)
		}
		if isFinal {
			return
		}
		previousErr = err
		sleep(ctx, minPersistInterval)
	}
}

// saveDeclarations writes nothing before the first catalog has arrived.
func (r *Router) saveDeclarations() error {
	savedServices := map[string]routing.SavedService{}
	r.mu.Lock()
	hasCatalog := r.catalog != nil
	for name, s := range r.services {
		if !s.declarations.IsEmpty() {
			savedServices[name] = s.declarations.Save(netio.Now(), time.Now())
		}
	}
	r.mu.Unlock()
	if !hasCatalog {
		return nil
	}
	data, err := routing.EncodeSaved(savedServices)
	if err != nil {
		return err
	}
	return r.reg.SaveState(r.stateName, data)
}

// sleep returns after delay, or when ctx ends.
func sleep(ctx context.Context, delay time.Duration) {
	select {
	case <-time.After(delay):
	case <-ctx.Done():
	}
}
