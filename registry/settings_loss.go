package registry

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"
)

// A service's znode that is missing or was never written means either that an operator deleted the service, or
// that ZooKeeper lost its data. Only data loss also removes /servers, so a sharedWatch keeps the last settings if
// that znode is missing or newer than they are. Zxids cannot distinguish the cases: after data loss they restart
// on Apache ZooKeeper, and jump forward on the embedded server.

// knownSettings is the last settings of a service that were not the defaults.
type knownSettings struct {
	settings Settings
	// modified is when they were written or, after a loss, when the service's new znode was created.
	modified time.Time
	isLost   bool
}

// loadKnownSettings takes the settings from a snapshot's views, before the watch starts.
func (w *sharedWatch) loadKnownSettings(saved map[string]*View) {
	for service, view := range saved {
		w.recordKnownSettings(service, view.Settings, cmp.Or(view.settingsModified.UTC(), view.Restored))
	}
}

// recordKnownSettings stores settings unless they are the defaults. w.mu is held.
func (w *sharedWatch) recordKnownSettings(service string, settings Settings, modified time.Time) {
	if reflect.ValueOf(settings).IsZero() {
		delete(w.knownSettings, service)
		return
	}
	w.knownSettings[service] = knownSettings{settings: settings, modified: modified}
}

// applyKnownSettings returns view, with the known settings if ZooKeeper has lost them. It returns
// nil if it has deferred the view until checkSettingsLoss has decided that. w.mu is held.
func (w *sharedWatch) applyKnownSettings(view *View) *View {
	delete(w.deferredViews, view.Service)
	known, isKnown := w.knownSettings[view.Service]
	hasModifiedTime := !view.settingsModified.IsZero()
	switch {
	case !view.settingsUnwritten && hasModifiedTime:
		w.recordKnownSettings(view.Service, view.Settings, view.settingsModified)
		return view
	case !view.settingsUnwritten || !isKnown:
		return view
	case hasModifiedTime && !view.settingsModified.After(known.modified):
		// It is the znode that was created after the loss, or one restored from an older backup.
		return w.keepLostSettings(view.Service, view)
	default:
		w.deferView(view.Service, view)
		return nil
	}
}

// deferView requests a check of service. A nil view means that the catalog lacks it. w.mu is held.
func (w *sharedWatch) deferView(service string, view *View) {
	w.deferredViews[service] = view
	select {
	case w.lossCheckRequests <- struct{}{}:
	default:
	}
}

// keepLostSettings records the loss, and returns a copy of view with the known settings, or nil for nil. w.mu is held.
func (w *sharedWatch) keepLostSettings(service string, view *View) *View {
	known := w.knownSettings[service]
	if !known.isLost {
		w.client.log.Warn("keeping a service's last settings", "service", service, "error", ErrSettingsLost)
	}
	known.isLost = true
	if view != nil && !view.settingsModified.IsZero() {
		known.modified = view.settingsModified
	}
	w.knownSettings[service] = known
	if view == nil {
		return nil
	}
	retained := *view
	retained.Settings, retained.settingsModified = known.settings, known.modified
	retained.Problems = slices.Concat([]error{fmt.Errorf("znode %q: %w", getServicePath(service), ErrSettingsLost)}, view.Problems)
	return &retained
}

// runLossCheckLoop handles the requests of deferView until ctx ends.
func (w *sharedWatch) runLossCheckLoop(ctx context.Context) {
	for {
		select {
		case <-w.lossCheckRequests:
			w.checkSettingsLoss(ctx)
		case <-ctx.Done():
			return
		}
	}
}

// checkSettingsLoss reads /servers, and publishes the views that were deferred before that read.
func (w *sharedWatch) checkSettingsLoss(ctx context.Context) {
	w.mu.Lock()
	deferredBefore := maps.Clone(w.deferredViews)
	w.mu.Unlock()
	// A failed read does not prove a deliberate deletion, so it counts as a missing znode.
	root, rootExists, _ := w.client.zoo.Exists(ctx, servicesPath)
	if ctx.Err() != nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for service, before := range deferredBefore {
		view, isDeferred := w.deferredViews[service]
		if !isDeferred || !isSameZnode(view, before) {
			continue // A later view has replaced it, and has requested its own check if it needs one.
		}
		delete(w.deferredViews, service)
		if !rootExists || root.Created.After(w.knownSettings[service].modified) {
			view = w.keepLostSettings(service, view)
		} else {
			delete(w.knownSettings, service)
		}
		if view != nil {
			w.storeView(view)
		}
	}
	w.notifyWatchers(true)
}

func isSameZnode(a, b *View) bool {
	return a == b || a != nil && b != nil && a.settingsModified.Equal(b.settingsModified)
}

// deferMissingServices requests a check of each service with known settings that the catalog lacks. w.mu is held.
func (w *sharedWatch) deferMissingServices() {
	for service := range w.knownSettings {
		if w.views[service] == nil && !w.unread[service] {
			w.deferView(service, nil)
		}
	}
}

// listMissingServices returns a view without instances for each service that has known settings
// but no readable view. w.mu is held.
func (w *sharedWatch) listMissingServices() []*View {
	var views []*View
	for service, known := range w.knownSettings {
		if view := w.views[service]; view == nil || view.Err != nil {
			views = append(views, &View{Service: service, Settings: known.settings, settingsModified: known.modified})
		}
	}
	return views
}

// findLostSettings returns the settings of service that this client's watchers keep after a loss, if any.
func (c *Client) findLostSettings(service string) (settings Settings, isLost bool) {
	for _, watched := range []string{service, allServices} {
		w, isOpen := c.sharedWatches.find(getServicePath(watched))
		if !isOpen {
			continue
		}
		w.mu.Lock()
		known := w.knownSettings[service]
		w.mu.Unlock()
		if known.isLost {
			return known.settings, true
		}
	}
	return Settings{}, false
}
