package registry

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/usherlb/usher/zoo"
)

// allServices is the watchKey.service that selects every service.
const allServices = ""

// sharedWatch is the state that the watchers of one watchKey share: the current views and their snapshot.
type sharedWatch struct {
	client            *Client
	key               watchKey
	indexes           []*zoo.Cache  // list the services; only for allServices
	snapshotRequests  chan struct{} // signaled when more than counters changed
	stop              context.CancelFunc
	lossCheckRequests chan struct{} // signaled when a view is deferred
	tasks             sync.WaitGroup
	loadSavedViews    func() map[string]*View // reads the snapshot once; nil without a state directory

	indexMu      sync.Mutex                         // guards the fields below while indexes are open; locked before serviceWatch.mu
	indexErrors  map[int]error                      // the list error, or nil, of each index that has been read
	indexEntries map[string]map[indexEntry]struct{} // by service
	unwatchFuncs map[string]func()                  // by service
	invalidNames map[string]error                   // by service

	mu            sync.Mutex // guards the fields below
	views         map[string]*View
	knownSettings map[string]knownSettings // by service; only in the native layout
	deferredViews map[string]*View         // by service; they wait for checkSettingsLoss
	unread        map[string]bool          // watched services that have no view yet
	isListed      bool                     // the set of services is known
	isSynced      bool                     // the initial sync is complete; never reset
	listErr       error                    // why the services cannot be listed
	problems      []error
	catalog       *Catalog      // returned to watchers; once isSynced, nil means that it must be rebuilt
	changed       chan struct{} // closed and replaced at every change
}

// indexEntry is a child of an Index.
type indexEntry struct {
	index int
	child string
}

func (c *Client) openSharedWatch(key watchKey) *sharedWatch {
	ctx, stop := context.WithCancel(context.Background())
	w := &sharedWatch{
		client: c, key: key, stop: stop,
		indexErrors: map[int]error{}, indexEntries: map[string]map[indexEntry]struct{}{},
		unwatchFuncs: map[string]func(){}, invalidNames: map[string]error{}, snapshotRequests: make(chan struct{}, 1),
		views: map[string]*View{}, unread: map[string]bool{}, changed: make(chan struct{}),
		knownSettings: map[string]knownSettings{}, deferredViews: map[string]*View{}, lossCheckRequests: make(chan struct{}, 1),
	}
	file := newSnapshotFile(c.stateDir, c.zoo.Ensemble(), key)
	if c.stateDir != "" {
		w.loadSavedViews = sync.OnceValue(func() map[string]*View {
			views, _, _ := file.read(time.Now()) // an unreadable snapshot gives no views
			return views
		})
	}
	if !key.isExternal() {
		if c.stateDir != "" {
			saved, _, _ := file.read(time.Now()) // not w.loadSavedViews, which would retain every instance
			w.loadKnownSettings(saved)
		}
		w.tasks.Go(func() { w.runLossCheckLoop(ctx) })
	}
	if key.service == allServices {
		indexes := key.layout.Indexes()
		for i, index := range indexes {
			w.indexes = append(w.indexes, c.caches.WatchNames(index.Path, func(update zoo.CacheUpdate) { w.applyIndex(indexes, i, update) }))
		}
	} else {
		w.applyNames([]string{key.service}, nil, true, nil)
	}
	if c.stateDir != "" {
		w.tasks.Go(func() { w.runSnapshotLoop(ctx, file) })
	}
	return w
}

func (w *sharedWatch) close() {
	for _, index := range w.indexes {
		index.Close()
	}
	w.stop()
	w.tasks.Wait()
	for _, unwatch := range w.unwatchFuncs {
		unwatch()
	}
}

// applyIndex applies an update of indexes[i]. A service is watched while any index has an entry for it.
func (w *sharedWatch) applyIndex(indexes []Index, i int, update zoo.CacheUpdate) {
	w.indexMu.Lock()
	defer w.indexMu.Unlock()
	getService := indexes[i].Service
	if getService == nil {
		getService = func(child string) string { return child }
	}
	var added, removed []string
	for _, child := range update.Changed {
		name := getService(child.Name)
		if name == "" {
			continue
		}
		if w.indexEntries[name] == nil {
			w.indexEntries[name] = map[indexEntry]struct{}{}
			added = append(added, name)
		}
		w.indexEntries[name][indexEntry{i, child.Name}] = struct{}{}
	}
	for _, child := range update.Removed {
		name := getService(child)
		delete(w.indexEntries[name], indexEntry{i, child})
		if len(w.indexEntries[name]) == 0 {
			delete(w.indexEntries, name)
			removed = append(removed, name)
		}
	}
	w.indexErrors[i] = update.Err
	var errs []error
	for j := range indexes {
		errs = append(errs, w.indexErrors[j])
	}
	w.applyNames(added, removed, len(w.indexErrors) == len(indexes), errors.Join(errs...))
}

// applyNames starts and stops watching services. isComplete is true once every index has been read.
func (w *sharedWatch) applyNames(added, removed []string, isComplete bool, listErr error) {
	for _, name := range removed {
		if unwatch := w.unwatchFuncs[name]; unwatch != nil {
			unwatch()
		}
		delete(w.unwatchFuncs, name)
		delete(w.invalidNames, name)
	}
	for _, name := range added {
		if err := w.key.validateIndexedName(name); err != nil {
			w.invalidNames[name] = err
			w.client.log.Warn("skipping a service", "error", err)
			continue
		}
		w.mu.Lock()
		w.unread[name] = true
		delete(w.deferredViews, name)
		w.mu.Unlock()
		w.unwatchFuncs[name] = w.client.watchService(name, w)
	}
	var problems []error
	for _, name := range slices.Sorted(maps.Keys(w.invalidNames)) {
		problems = append(problems, w.invalidNames[name])
	}
	if listErr != nil {
		w.client.log.Error("cannot list the services in ZooKeeper", "error", listErr)
		problems = append(problems, listErr)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	for _, name := range removed {
		delete(w.views, name)
		delete(w.unread, name)
	}
	w.isListed = w.isListed || isComplete && listErr == nil
	w.listErr, w.problems = listErr, problems
	if w.isListed {
		w.deferMissingServices()
	}
	w.notifyWatchers(true)
}

// validateIndexedName requires a service name from an index to be valid and already normalized.
func (key watchKey) validateIndexedName(name string) error {
	normalized, err := key.normalizeServiceName(name)
	if err == nil && normalized != name {
		return fmt.Errorf("service name %.80q has leading or trailing whitespace", name)
	}
	return err
}

func (w *sharedWatch) putView(view *View, isModified bool) {
	view = w.withSavedSettings(view)
	w.mu.Lock()
	defer w.mu.Unlock()
	view = w.applyKnownSettings(view)
	if view != nil {
		w.storeView(view)
		w.notifyWatchers(isModified)
	}
}

// storeView makes view the service's current one. w.mu is held.
func (w *sharedWatch) storeView(view *View) {
	// An access error gives no information about the instances, so those of the snapshot are kept.
	if restored := w.getRestoredView(view.Service); restored != nil && view.isUnreadable() {
		retained := *restored
		retained.Err = view.Err
		view = &retained
	}
	w.views[view.Service] = view
	delete(w.unread, view.Service)
}

// getRestoredView returns the service's current view if that came from a snapshot. w.mu is held.
func (w *sharedWatch) getRestoredView(service string) *View {
	view := w.views[service]
	if view == nil && w.catalog != nil {
		view = w.catalog.Services[service]
	}
	if view == nil || view.Restored.IsZero() {
		return nil
	}
	return view
}

// isUnreadable reports whether v is empty only because of an access error.
func (v *View) isUnreadable() bool { return v.Err != nil && len(v.Instances) == 0 }

// notifyWatchers wakes the watchers, and requests a snapshot write if isModified. w.mu is held.
func (w *sharedWatch) notifyWatchers(isModified bool) {
	wasSynced := w.isSynced
	w.isSynced = w.isSynced || w.isListed && len(w.unread) == 0
	if w.isSynced {
		w.catalog = nil
	}
	if w.isSynced && (isModified || !wasSynced) {
		select {
		case w.snapshotRequests <- struct{}{}:
		default:
		}
	}
	close(w.changed)
	w.changed = make(chan struct{})
}

// getCatalog returns the catalog or, if there is none yet, the access error that prevents it, if any.
func (w *sharedWatch) getCatalog() (catalog *Catalog, changed <-chan struct{}, accessErr error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.isSynced && w.catalog == nil {
		w.catalog = &Catalog{Services: maps.Clone(w.views), Problems: w.problems}
	}
	if w.catalog == nil {
		accessErr = w.listErr
	}
	return w.catalog, w.changed, accessErr
}
