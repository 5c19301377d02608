package netio

import (
	"maps"
	"slices"
	"sync"
)

// ConnSet is a set of connections.
type ConnSet struct {
	mu           sync.Mutex
	conns        map[Conn]struct{}
	shutdownFunc func(Conn) // Conn.Drain or Conn.Close once shutdown has begun, and nil before
}

// Add tracks c. If the set is draining or closed, it drains or closes c.
func (s *ConnSet) Add(c Conn) {
	s.mu.Lock()
	if s.conns == nil {
		s.conns = map[Conn]struct{}{}
	}
	s.conns[c] = struct{}{}
	shutdownFunc := s.shutdownFunc
	s.mu.Unlock()
	if shutdownFunc != nil {
		shutdownFunc(c)
	}
}

// Remove stops tracking c.
func (s *ConnSet) Remove(c Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.conns, c)
}

// Drain drains every connection, present and future.
func (s *ConnSet) Drain() { s.shutDown(Conn.Drain) }

// Close closes every connection, present and future.
func (s *ConnSet) Close() { s.shutDown(Conn.Close) }

func (s *ConnSet) shutDown(shutdownFunc func(Conn)) {
	s.mu.Lock()
	s.shutdownFunc = shutdownFunc
	s.mu.Unlock()
	for _, c := range s.listConns() {
		shutdownFunc(c)
	}
}

func (s *ConnSet) listConns() []Conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.conns))
}
