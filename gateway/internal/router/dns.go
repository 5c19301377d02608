package router

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/usherlb/usher/gateway/internal/dnscache"
	"github.com/usherlb/usher/gateway/internal/netio"
)

const (
	dnsRefreshInterval   = 10 * time.Second
	maxConcurrentLookups = 32
)

// runDNSLoop resolves the host names of all instances periodically, and new ones immediately, until ctx ends.
func (r *Router) runDNSLoop(ctx context.Context) {
	ticker := time.NewTicker(min(dnsRefreshInterval, r.connManager.Limits.IdleTimeout))
	defer ticker.Stop()
	for {
		var names []string
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			names, _ = r.collectHostNames()
		case <-r.hostNameAdded:
			_, names = r.collectHostNames()
		}
		var lookups errgroup.Group
		lookups.SetLimit(maxConcurrentLookups)
		for _, name := range names {
			lookups.Go(func() error {
				r.resolveHostName(ctx, name)
				return nil
			})
		}
		_ = lookups.Wait()
	}
}

// collectHostNames returns the host names that instances have, and evicts all others from the cache.
func (r *Router) collectHostNames() (all, unresolved []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	isUsed := map[string]bool{}
	for _, s := range r.services {
		for _, name := range s.hostNames {
			isUsed[name] = true
		}
	}
	r.dnsCache.Retain(isUsed)
	for name := range isUsed {
		all = append(all, name)
		if !r.dnsCache.IsResolved(name) {
			unresolved = append(unresolved, name)
		}
	}
	return all, unresolved
}

// resolveHostName updates the pools that the answer affects. If the lookup fails, the previous answer stays.
func (r *Router) resolveHostName(ctx context.Context, name string) {
	addresses, err := dnscache.LookupAddresses(ctx, name)
	if err != nil {
		return
	}
	r.mu.Lock()
	affectsViews := r.dnsCache.Store(name, addresses)
	r.mu.Unlock()
	if !affectsViews {
		return
	}
	r.updateAndReconcile(func() bool {
		for _, s := range r.services {
			if slices.Contains(s.hostNames, name) {
				s.isPoolOutdated = true
			}
		}
		return false
	})
}

// updateHostNames records the host names in s.view, and requests a lookup of the unresolved ones. r.mu is held.
func (r *Router) updateHostNames(s *service) {
	s.hostNames = dnscache.ListHostNames(s.view)
	if slices.ContainsFunc(s.hostNames, func(name string) bool { return !r.dnsCache.IsResolved(name) }) {
		netio.Signal(r.hostNameAdded)
	}
}
