package router

import (
	"context"
	"errors"
	"time"

	"github.com/usherlb/usher/registry"
)

// removalRetryDelay separates attempts to read the removed services after ZooKeeper has rejected one.
const removalRetryDelay = time.Minute

// runRemovalLoop tracks the services that an operator has removed, until ctx ends or the registry closes.
func (r *Router) runRemovalLoop(ctx context.Context) {
	for ctx.Err() == nil {
		for names, err := range r.reg.WatchRemovedServices(ctx) {
			switch {
			case ctx.Err() != nil || errors.Is(err, registry.ErrClosed):
				return
			case err != nil:
				r.log.Warn("cannot read the list of removed services", "error", err)
			default:
				r.updateAndReconcile(func() bool {
					r.removedServices = names
					return false
				})
			}
		}
		sleep(ctx, removalRetryDelay)
	}
}

// clearRemovedDeclarations clears the declarations of the removed services that have
// not been created again, and reports whether there were any. r.mu is held.
func (r *Router) clearRemovedDeclarations() (hasChanged bool) {
	for _, name := range r.removedServices {
		s := r.services[name]
		if s != nil && !s.declarations.IsEmpty() && s.isAbsent() {
			s.declarations.Clear()
			hasChanged = true
		}
	}
	return hasChanged
}
