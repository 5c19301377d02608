package zoo

import (
	"slices"
	"sync"

	"github.com/go-zookeeper/zk"
)

// subscriber waits for one change. Its notify is called once per subscription,
// when the watch fires, the session ends or the client reconnects, and may be
// called before the read that subscribed has returned. It must not block.
type subscriber struct{ notify func() }

type watchKind int

const (
	dataWatch watchKind = iota // creation, data and deletion
	childWatch
	watchKindCount
)

// watchTable holds subscribers by kind and full path. The server keeps one watch per
// connection, kind and path, regardless of how many reads request it.
type watchTable struct {
	mu   sync.Mutex
	subs [watchKindCount]map[string][]*subscriber
}

// unwatch unsubscribes sub from path.
func (c *Client) unwatch(path string, sub *subscriber) {
	for kind := range watchKindCount {
		c.watches.remove(kind, c.toFullPath(path), sub)
	}
}

// add subscribes sub, and reports false if it was subscribed already.
func (t *watchTable) add(kind watchKind, fullPath string, sub *subscriber) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if slices.Contains(t.subs[kind][fullPath], sub) {
		return false
	}
	if t.subs[kind] == nil {
		t.subs[kind] = make(map[string][]*subscriber)
	}
	t.subs[kind][fullPath] = append(t.subs[kind][fullPath], sub)
	return true
}

func (t *watchTable) remove(kind watchKind, fullPath string, sub *subscriber) {
	t.mu.Lock()
	defer t.mu.Unlock()
	rest := slices.DeleteFunc(t.subs[kind][fullPath], func(s *subscriber) bool { return s == sub })
	if len(rest) == 0 {
		delete(t.subs[kind], fullPath)
	} else {
		t.subs[kind][fullPath] = rest
	}
}

func (t *watchTable) hasSubscribers(kind watchKind, fullPath []byte) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.subs[kind][string(fullPath)]) > 0
}

// fire removes and notifies the subscribers that event triggers.
func (t *watchTable) fire(event zk.Event) {
	if event.Type != zk.EventNodeChildrenChanged {
		notifyAll(t.take(dataWatch, event.Path))
	}
	if event.Type == zk.EventNodeChildrenChanged || event.Type == zk.EventNodeDeleted {
		notifyAll(t.take(childWatch, event.Path))
	}
}

func (t *watchTable) take(kind watchKind, fullPath string) []*subscriber {
	t.mu.Lock()
	defer t.mu.Unlock()
	subs := t.subs[kind][fullPath]
	delete(t.subs[kind], fullPath)
	return subs
}

func (t *watchTable) takeAll() []*subscriber {
	t.mu.Lock()
	defer t.mu.Unlock()
	var all []*subscriber
	for kind, byPath := range t.subs {
		for _, subs := range byPath {
			all = append(all, subs...)
		}
		t.subs[kind] = nil
	}
	return all
}

func notifyAll(subs []*subscriber) {
	for _, sub := range subs {
		sub.notify()
	}
}
