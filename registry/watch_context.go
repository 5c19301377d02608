package registry

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/usherlb/usher/internal/bom"
	"github.com/usherlb/usher/zoo"
)

// WatchContext lets a Layout watch the znodes of one service and report its instances.
//
// Layout.StartWatch and the callbacks given to a WatchContext run serially, so they share state without locks.
// They must not block, and only they may call its methods. A view is built after each, unless a watch has not
// delivered its first update, so an instance never appears without a rule that is watched with it. All watches
// and tasks end when the service's last watcher closes.
type WatchContext struct {
	caches  *zoo.CacheSet
	publish func(view *View, isModified bool)
	ctx     context.Context
	stop    context.CancelFunc
	tasks   sync.WaitGroup

	mu           sync.Mutex // held during callbacks; guards the fields below
	builder      *viewBuilder
	watches      map[*watchState]struct{}
	unreadCount  int // watches that have not delivered an update
	asyncCount   int // RunAsync calls in progress
	beforeView   func()
	hasPublished bool // a view has been published
}

type watchState struct {
	isRead  bool
	created int64 // the zxid that created the watched directory
	err     error // why the directory cannot be listed
}

func openWatchContext(key watchKey, caches *zoo.CacheSet, log *slog.Logger, publish func(*View, bool)) *WatchContext {
	wc := newWatchContext(key.service, caches, log, publish)
	wc.runSerialized(func() { key.layout.StartWatch(key.service, wc) })
	return wc
}

func newWatchContext(service string, caches *zoo.CacheSet, log *slog.Logger, publish func(*View, bool)) *WatchContext {
	wc := &WatchContext{caches: caches, publish: publish, builder: newViewBuilder(service, log), watches: map[*watchState]struct{}{}}
	wc.ctx, wc.stop = context.WithCancel(context.Background())
	return wc
}

func (wc *WatchContext) close() {
	wc.mu.Lock()
	wc.stop()
	wc.mu.Unlock()
	wc.tasks.Wait()
}

// runSerialized runs callback under wc.mu, and then publishes a view unless the initial reads are incomplete.
func (wc *WatchContext) runSerialized(callback func()) {
	wc.mu.Lock()
	defer wc.mu.Unlock()
	if wc.ctx.Err() != nil {
		return
	}
	callback()
	if wc.beforeView != nil && wc.unreadCount == 0 {
		wc.beforeView()
	}
	if wc.unreadCount > 0 || wc.asyncCount > 0 && !wc.hasPublished {
		return
	}
	var created int64
	var err error
	for w := range wc.watches {
		if created == 0 || w.created != 0 && w.created < created {
			created = w.created
		}
		if w.err != nil {
			err = w.err
		}
	}
	wc.hasPublished = true
	wc.publish(wc.builder.buildView(created, err, time.Now()))
}

// WatchInstances decodes each child of dir into an instance, with the child's path as key. A child
// that decode rejects, or that exceeds 64 KiB, is reported in View.Problems.
func (wc *WatchContext) WatchInstances(dir string, decode func(data []byte) (Instance, error)) {
	wc.WatchChildren(dir, func(update zoo.CacheUpdate) {
		wc.builder.putChildren(dir, update, time.Now(), func(data []byte) (Instance, error) {
			if err := validateSize(data, maxDocumentBytes); err != nil {
				return Instance{}, err
			}
			inst, err := decode(bom.Trim(data))
			if err != nil {
				return Instance{}, err
			}
			return inst.normalizeExternal()
		})
	})
}

// WatchChildren watches the children of dir, which need not exist, and their data. After stop, apply is not called
// again, and the instances that it has Put stay until they are removed. An access error on dir becomes View.Err.
func (wc *WatchContext) WatchChildren(dir string, apply func(zoo.CacheUpdate)) (stop func()) {
	return wc.watchDirectory(wc.caches.Watch, dir, apply)
}

// WatchNames is like WatchChildren, but reads no data: only the Name of each child is set.
func (wc *WatchContext) WatchNames(dir string, apply func(zoo.CacheUpdate)) (stop func()) {
	return wc.watchDirectory(wc.caches.WatchNames, dir, apply)
}

// WatchData watches the data of one znode, which is empty while the znode does not exist. An
// access error is reported in View.Problems, and apply is not called for it.
func (wc *WatchContext) WatchData(path string, apply func(data []byte)) (stop func()) {
	key := path + "/" // not a valid path, so it cannot collide with the layout's PutError for path
	unwatch := wc.openWatch(wc.caches.WatchData, path, func(_ *watchState, update zoo.CacheUpdate) {
		if update.Err != nil {
			wc.builder.recordError(key, update.Err, true)
			return
		}
		wc.Remove(key)
		apply(update.Data)
	})
	return func() {
		unwatch()
		wc.Remove(key)
	}
}

type cacheOpener func(path string, apply func(zoo.CacheUpdate)) *zoo.Cache

func (wc *WatchContext) watchDirectory(open cacheOpener, dir string, apply func(zoo.CacheUpdate)) (stop func()) {
	return wc.openWatch(open, dir, func(w *watchState, update zoo.CacheUpdate) {
		w.created, w.err = update.Created, update.Err
		apply(update)
	})
}

func (wc *WatchContext) openWatch(open cacheOpener, path string, apply func(*watchState, zoo.CacheUpdate)) (stop func()) {
	w := &watchState{}
	wc.watches[w] = struct{}{}
	wc.unreadCount++
	markRead := func() {
		if !w.isRead {
			w.isRead = true
			wc.unreadCount--
		}
	}
	ctx, cancel := context.WithCancel(wc.ctx)
	cache := open(path, func(update zoo.CacheUpdate) {
		wc.runSerialized(func() {
			if ctx.Err() == nil {
				markRead()
				apply(w, update)
			}
		})
	})
	// Cache.Close waits for the cache's callback, so it would deadlock inside one.
	wc.tasks.Add(1)
	context.AfterFunc(ctx, func() {
		cache.Close()
		wc.tasks.Done()
	})
	return func() {
		cancel()
		markRead()
		delete(wc.watches, w)
	}
}

// RunAsync runs work in a new goroutine, and then its result as a callback. The first view
// waits for work, so it needs a timeout; later views do not wait.
func (wc *WatchContext) RunAsync(work func(ctx context.Context) (apply func())) {
	wc.asyncCount++
	wc.tasks.Go(func() {
		apply := work(wc.ctx)
		wc.runSerialized(func() {
			wc.asyncCount--
			apply()
		})
	})
}

// RunAfter runs callback after the delay d, for example to retry a lookup. No view waits for it.
func (wc *WatchContext) RunAfter(d time.Duration, callback func()) {
	wc.tasks.Go(func() {
		select {
		case <-time.After(d):
			wc.runSerialized(callback)
		case <-wc.ctx.Done():
		}
	})
}

// BeforeView sets a callback that runs after every other callback, once each watch has delivered an
// update. Use it to combine the data of several watches. It may open more watches.
func (wc *WatchContext) BeforeView(callback func()) { wc.beforeView = callback }

// Put stores inst under key, usually its znode's path, replacing any instance or error there. An invalid instance
// is reported in View.Problems. Of several with the same address and variant, views contain the one with the
// highest rank. Put a disabled instance with Leaving set: one that is only removed counts as expired, and may
// still be called. The maps of inst must not be modified afterwards.
func (wc *WatchContext) Put(key string, inst Instance, rank int64) {
	inst, err := inst.normalizeExternal()
	if err != nil {
		wc.PutError(key, err)
		return
	}
	wc.builder.put(key, inst, rank)
}

// PutError adds err to View.Problems, replacing any instance or error under key.
func (wc *WatchContext) PutError(key string, err error) { wc.builder.replaceWithError(key, err) }

// Remove removes the instance or error under key, if there is one.
func (wc *WatchContext) Remove(key string) { wc.builder.remove(key, time.Now()) }

// SetTags sets the view's Tags. The rule must not be changed afterwards.
func (wc *WatchContext) SetTags(rule *TagRule) { wc.builder.putTags(rule) }

// SetConditions sets the view's Conditions. The rules must not be changed afterwards.
func (wc *WatchContext) SetConditions(rules []ConditionRule) { wc.builder.putConditions(rules) }
