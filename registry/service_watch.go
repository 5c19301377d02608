package registry

import "sync"

// serviceWatch watches one service in ZooKeeper, for every sharedWatch that includes it.
type serviceWatch struct {
	watchContext *WatchContext

	mu          sync.Mutex // guards the fields below; locked before sharedWatch.mu
	view        *View      // nil until the first read
	subscribers map[*sharedWatch]struct{}
}

// watchService sends w the views of the named service until unwatch is called.
func (c *Client) watchService(name string, w *sharedWatch) (unwatch func()) {
	key := w.key
	key.service = name
	s, release := c.serviceWatches.acquire(key.String(), func() *serviceWatch {
		s := &serviceWatch{subscribers: map[*sharedWatch]struct{}{}}
		s.watchContext = openWatchContext(key, c.caches, c.log, s.publish)
		return s
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.subscribers[w] = struct{}{}
	if s.view != nil {
		w.putView(s.view, true)
	}
	return func() {
		s.mu.Lock()
		delete(s.subscribers, w)
		s.mu.Unlock()
		release()
	}
}

func (s *serviceWatch) publish(view *View, isModified bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.view = view
	for w := range s.subscribers {
		w.putView(view, isModified)
	}
}

func (s *serviceWatch) close() { s.watchContext.close() }
