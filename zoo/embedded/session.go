package embedded

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/usherlb/usher/zoo/internal/wire"
)

const (
	minSessionTimeout = 400 * time.Millisecond
	maxSessionTimeout = 60 * time.Second
	passwordBytes     = 16

	expiryInterval    = 100 * time.Millisecond
	containerInterval = time.Second
)

type session struct {
	wire.Session
	deadline time.Time
	conn     *conn // nil while the client is disconnected
}

func (s *session) timeout() time.Duration { return time.Duration(s.TimeoutMillis) * time.Millisecond }

func (s *session) touch() { s.deadline = time.Now().Add(s.timeout()) }

// attachSession responds to a ConnectRequest, and reports whether c now has a session.
func (s *Server) attachSession(c *conn, seenZxid int64, requested wire.Session) bool {
	sess := s.sessions[requested.ID]
	switch {
	case requested.ID == 0:
		sess = s.newSession()
	case sess == nil, subtle.ConstantTimeCompare(sess.Password, requested.Password) == 0, seenZxid > s.zxid:
		// A client with a higher zxid than the server's has outlived the data. Apache ZooKeeper closes
		// its connections indefinitely; "expired" lets it open a new session.
		c.out.push(s.zxid, wire.ConnectResponse(wire.Session{Password: make([]byte, passwordBytes)}))
		return false
	}
	s.disconnect(sess)
	timeoutMillis := min(max(requested.TimeoutMillis, int32(minSessionTimeout.Milliseconds())), int32(maxSessionTimeout.Milliseconds()))
	if timeoutMillis != sess.TimeoutMillis {
		sess.TimeoutMillis = timeoutMillis
		saved := sess.Session
		s.unsaved.sessions[sess.ID] = &saved
		s.commit(s.beginTxn())
	}
	sess.conn, c.session = c, sess
	sess.touch()
	c.out.push(s.zxid, wire.ConnectResponse(sess.Session))
	return true
}

// newSession uses a random id, so that no id from before a data loss is reused.
func (s *Server) newSession() *session {
	var random [8 + passwordBytes]byte
	var id int64
	for id == 0 || s.sessions[id] != nil {
		rand.Read(random[:])
		id = int64(binary.BigEndian.Uint64(random[:]) >> 1)
	}
	s.sessions[id] = &session{ID: id, Password: random[8:]}
	return s.sessions[id]
}

// detachSession unbinds c from its session, which remains open, and removes its watches.
func (s *Server) detachSession(c *conn) {
	if c.session != nil {
		c.session.conn, c.session = nil, nil
	}
	for w := range c.watches {
		s.removeWatch(c, w)
	}
}

// disconnect closes the session's connection, if it has one.
func (s *Server) disconnect(sess *session) {
	if c := sess.conn; c != nil {
		s.detachSession(c)
		c.out.abort(nil)
	}
}

func (s *Server) endSession(sess *session) {
	s.disconnect(sess)
	delete(s.sessions, sess.ID)
	s.unsaved.sessions[sess.ID] = nil
	x := s.beginTxn()
	for _, path := range slices.Sorted(maps.Keys(s.tree.ephemerals[sess.ID])) {
		x.remove(path)
	}
	s.commit(x)
}

// runExpiryLoop expires sessions and removes emptied containers until ctx ends.
func (s *Server) runExpiryLoop(ctx context.Context) {
	sessions, containers := time.NewTicker(expiryInterval), time.NewTicker(containerInterval)
	defer sessions.Stop()
	defer containers.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-sessions.C:
			for _, id := range s.expireSessions() {
				s.log.Info("ZooKeeper session expired", "session", fmt.Sprintf("%#x", id))
			}
		case <-containers.C:
			s.removeEmptiedContainers()
		}
	}
}

func (s *Server) expireSessions() (expired []int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for id, sess := range s.sessions {
		if now.After(sess.deadline) {
			s.endSession(sess)
			expired = append(expired, id)
		}
	}
	return expired
}

func (s *Server) removeEmptiedContainers() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for path := range s.tree.containers {
		if s.tree.nodes[path].createdChildCount > 0 && len(s.tree.children[path]) == 0 {
			x := s.beginTxn()
			x.remove(path)
			s.commit(x)
		}
	}
}
