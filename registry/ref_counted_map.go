package registry

import "sync"

// refCountedMap holds one reference-counted value per key. The zero value is ready for use.
type refCountedMap[T interface{ close() }] struct {
	mu      sync.Mutex
	entries map[string]*refCountedEntry[T]
}

type refCountedEntry[T any] struct {
	value    T
	refCount int
}

// acquire returns the value for key, calling open if there is none. The last
// call of release closes the value.
func (s *refCountedMap[T]) acquire(key string, open func() T) (value T, release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	entry := s.entries[key]
	if entry == nil {
		entry = &refCountedEntry[T]{value: open()}
		if s.entries == nil {
			s.entries = map[string]*refCountedEntry[T]{}
		}
		s.entries[key] = entry
	}
	entry.refCount++
	return entry.value, func() {
		s.mu.Lock()
		entry.refCount--
		last := entry.refCount == 0
		if last {
			delete(s.entries, key)
		}
		s.mu.Unlock()
		if last {
			entry.value.close()
		}
	}
}

// find returns the value for key without acquiring a reference, so it may be closed at any time.
func (s *refCountedMap[T]) find(key string) (value T, isFound bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	entry := s.entries[key]
	if entry == nil {
		return value, false
	}
	return entry.value, true
}
