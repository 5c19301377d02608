package accesslog

import (
	"slices"
	"sync"
	"sync/atomic"
)

// tap is an observer of finished requests.
type tap struct{ observe func(*Record) }

// tapSet is a copy-on-write set of taps. The zero value is empty.
type tapSet struct {
	mu   sync.Mutex // serializes add and remove
	taps atomic.Pointer[[]*tap]
}

func (s *tapSet) load() []*tap {
	if taps := s.taps.Load(); taps != nil {
		return *taps
	}
	return nil
}

func (s *tapSet) add(t *tap) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taps.Store(new(append(slices.Clone(s.load()), t)))
}

func (s *tapSet) remove(t *tap) {
	s.mu.Lock()
	defer s.mu.Unlock()
	remaining := slices.DeleteFunc(slices.Clone(s.load()), func(other *tap) bool { return other == t })
	s.taps.Store(&remaining)
}

// Tap calls observe with each record that is emitted until stop is called. observe runs on the
// request path and concurrently: it must not block or modify the record. A call in progress may outlast stop.
func (l *Log) Tap(observe func(*Record)) (stop func()) {
	t := &tap{observe}
	l.taps.add(t)
	return func() { l.taps.remove(t) }
}
