package registry

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
)

// Watcher watches one service. Its methods are safe for concurrent use.
type Watcher struct{ sub *subscription }

// Watch watches a service, which need not exist yet. It does not wait for
// ZooKeeper. Watchers of one service share their reads.
func (c *Client) Watch(service string, opts ...WatchOption) (*Watcher, error) {
	key, err := newWatchKey(opts)
	if err == nil {
		key.service, err = key.normalizeServiceName(service)
	}
	if err != nil {
		return nil, fmt.Errorf("registry: watch: %w", err)
	}
	sub, err := c.subscribe(key)
	if err != nil {
		return nil, err
	}
	return &Watcher{sub}, nil
}

// Next blocks until the current view is not last, and returns it. A slow caller skips views. With a nil last
// it waits for the first full read, or for a snapshot if ZooKeeper is unreachable.
//
// If the first read fails with an access error, Next returns that error once, instead of an empty view;
// call it again to wait for access. Any other error wraps ctx.Err() or ErrClosed.
func (w *Watcher) Next(ctx context.Context, last *View) (*View, error) {
	var view *View
	err := w.sub.waitUntil(ctx, func(catalog *Catalog) (bool, error) {
		view = catalog.Services[w.sub.watch.key.service]
		if last == nil && view.isUnreadable() {
			return false, view.Err
		}
		return view != last, nil
	})
	if err != nil {
		return nil, err
	}
	return view, nil
}

// Close ends the watch and any call of Next.
func (w *Watcher) Close() { w.sub.close() }

// CatalogWatcher watches every service. Its methods are safe for concurrent use.
type CatalogWatcher struct{ sub *subscription }

// WatchAll watches every service. It does not wait for ZooKeeper.
func (c *Client) WatchAll(opts ...WatchOption) (*CatalogWatcher, error) {
	key, err := newWatchKey(opts)
	if err != nil {
		return nil, fmt.Errorf("registry: watch: %w", err)
	}
	sub, err := c.subscribe(key)
	if err != nil {
		return nil, err
	}
	return &CatalogWatcher{sub}, nil
}

// Next is like Watcher.Next. An unchanged service keeps its *View, and one whose znode is
// deleted is omitted. One that cannot be read has View.Err set.
func (w *CatalogWatcher) Next(ctx context.Context, last *Catalog) (*Catalog, error) {
	var next *Catalog
	err := w.sub.waitUntil(ctx, func(catalog *Catalog) (bool, error) {
		next = catalog
		return next != last, nil
	})
	if err != nil {
		return nil, err
	}
	return next, nil
}

// Close ends the watch and any call of Next.
func (w *CatalogWatcher) Close() { w.sub.close() }

// subscription is one watcher's reference to a sharedWatch.
type subscription struct {
	watch                 *sharedWatch
	close                 func()
	closed                chan struct{}
	isAccessErrorReported atomic.Bool // an access error has been returned to the watcher
}

func (c *Client) subscribe(key watchKey) (*subscription, error) {
	s := &subscription{closed: make(chan struct{})}
	err := c.track(func() closer {
		var release func()
		s.watch, release = c.sharedWatches.acquire(key.String(), func() *sharedWatch { return c.openSharedWatch(key) })
		s.close = sync.OnceFunc(func() {
			close(s.closed)
			release()
			c.untrack(s)
		})
		return s
	})
	if err != nil {
		return nil, fmt.Errorf("registry: watch %s: %w", key, err)
	}
	return s, nil
}

func (s *subscription) end() error {
	s.close()
	return nil
}

// waitUntil blocks until accept returns true for the current catalog.
func (s *subscription) waitUntil(ctx context.Context, accept func(*Catalog) (ok bool, accessErr error)) error {
	for {
		select {
		case <-s.closed:
			return s.wrapError(ErrClosed)
		default:
		}
		catalog, changed, accessErr := s.watch.getCatalog()
		if catalog != nil {
			var ok bool
			ok, accessErr = accept(catalog)
			if ok {
				return nil
			}
		}
		if accessErr != nil {
			wasReported := s.isAccessErrorReported.Swap(true)
			if !wasReported {
				return s.wrapError(accessErr)
			}
		}
		select {
		case <-changed:
		case <-s.closed:
		case <-ctx.Done():
			if status, _ := s.watch.client.zoo.Status(); catalog == nil && status.Err != nil {
				return s.wrapError(fmt.Errorf("%w (%s)", ctx.Err(), status.Err.Error()))
			}
			return s.wrapError(ctx.Err())
		}
	}
}

func (s *subscription) wrapError(err error) error {
	return fmt.Errorf("registry: watch %s on %s: %w", s.watch.key, s.watch.client.zoo.Ensemble(), err)
}
