package router

import (
	"slices"
	"time"

	"github.com/usherlb/usher/gateway/internal/addressreuse"
	"github.com/usherlb/usher/registry"
)

// trackAddresses passes the current views to the tracker, and marks the services whose stale addresses changed. r.mu is held.
func (r *Router) trackAddresses(now time.Duration) {
	for key := range r.addresses.ViewKeys() {
		if r.getTrackedView(key) == nil {
			r.addresses.ObserveView(key, nil, now)
		}
	}
	if r.catalog != nil {
		for name, view := range r.catalog.Services {
			r.addresses.ObserveView(addressreuse.ViewKey{Service: name}, view, now)
		}
	}
	for _, s := range r.services {
		if s.sourceView != nil {
			r.addresses.ObserveView(s.getViewKey(), s.sourceView, now)
		}
	}
	for _, transition := range r.addresses.Evaluate(now) {
		s := r.getTrackedService(transition.Key)
		if s == nil || s.view == nil {
			continue
		}
		s.isPoolOutdated = true
		if transition.IsStale && transition.IsListed {
			r.log.Warn("excluding an instance whose address another service has registered", "service", s.name, "address", transition.Address)
		}
		if !transition.IsStale && !transition.IsListed && !slices.Contains(s.view.Left, transition.Address) {
			s.restoredInstances = append(s.restoredInstances, transition.Instances...)
		}
	}
}

func (s *service) getViewKey() addressreuse.ViewKey {
	return addressreuse.ViewKey{Service: s.name, IsExternal: !s.kind.isNative()}
}

// getTrackedService returns the service that uses the view of key, or nil. r.mu is held.
func (r *Router) getTrackedService(key addressreuse.ViewKey) *service {
	if s := r.services[key.Service]; s != nil && !s.kind.isStatic && s.getViewKey() == key {
		return s
	}
	return nil
}

// getTrackedView returns the current view of key, or nil. r.mu is held.
func (r *Router) getTrackedView(key addressreuse.ViewKey) *registry.View {
	if !key.IsExternal && r.catalog != nil {
		return r.catalog.Services[key.Service]
	}
	if s := r.getTrackedService(key); s != nil {
		return s.sourceView
	}
	return nil
}

// getDialFailure returns when the service of key last failed to connect to address, or 0. r.mu is held.
func (r *Router) getDialFailure(key addressreuse.ViewKey, address string) time.Duration {
	if s := r.getTrackedService(key); s != nil {
		return s.cluster.LastDialFailure(address)
	}
	return 0
}
