package embedded

import (
	"errors"

	"github.com/usherlb/usher/zoo/internal/wire"
)

const (
	// maxWatchBytes bounds the memory of the watches of one connection.
	maxWatchBytes = 64 << 20
	// maxTotalWatchBytes bounds that of all connections. Above it, the connection with the most is closed.
	maxTotalWatchBytes = 1 << 30
)

var errTooManyWatches = errors.New("its watches exceed the limit of 64 MiB per connection or 1 GiB per server")

type watchKind uint8

const (
	childWatch watchKind = iota
	dataWatch            // also set by exists
	persistentWatch
	recursiveWatch
)

// kindsByWatcherType maps the WatcherType of checkWatches and removeWatches requests.
var kindsByWatcherType = map[int32][]watchKind{
	1: {childWatch},
	2: {dataWatch},
	3: {childWatch, dataWatch, persistentWatch, recursiveWatch},
	4: {persistentWatch},
	5: {recursiveWatch},
}

// kindsByAddWatchMode maps the AddWatchMode of addWatch requests.
var kindsByAddWatchMode = map[int32]watchKind{0: persistentWatch, 1: recursiveWatch}

type watch struct {
	kind watchKind
	path string
}

// size estimates the memory that the watch holds.
func (w watch) size() int { return len(w.path) + 256 }

type eventType int32

const (
	nodeCreated eventType = 1 + iota
	nodeDeleted
	dataChanged
	childrenChanged
)

type event struct {
	kind eventType
	path string
	acl  []aclEntry // of the node at the time of the event
}

func (s *Server) addWatch(c *conn, w watch) {
	if _, ok := c.watches[w]; ok {
		return
	}
	if c.watchBytes+w.size() > maxWatchBytes {
		c.out.abort(errTooManyWatches)
		return
	}
	c.watches[w] = struct{}{}
	c.watchBytes += w.size()
	s.watchBytes += w.size()
	s.watchers.add(w, c)
	if s.watchBytes > maxTotalWatchBytes {
		s.evictLargestWatcher()
	}
}

// evictLargestWatcher closes the connection whose watches use the most memory, and removes them.
func (s *Server) evictLargestWatcher() {
	var largest *conn
	for _, sess := range s.sessions {
		if sess.conn != nil && (largest == nil || sess.conn.watchBytes > largest.watchBytes) {
			largest = sess.conn
		}
	}
	largest.out.abort(errTooManyWatches)
	for w := range largest.watches {
		s.removeWatch(largest, w)
	}
}

func (s *Server) removeWatch(c *conn, w watch) {
	if _, ok := c.watches[w]; ok {
		delete(c.watches, w)
		c.watchBytes -= w.size()
		s.watchBytes -= w.size()
		s.watchers.remove(w, c)
	}
}

// addPersistentWatch serves addWatch. The node need not exist.
func (s *Server) addPersistentWatch(c *conn, r *request) (wire.Record, code) {
	kind, isKnownMode := kindsByAddWatchMode[r.mode]
	if !isKnownMode || wire.CheckPath(r.path) != nil {
		return nil, codeBadArguments
	}
	s.addWatch(c, watch{kind, r.path})
	return wire.Record{}.Int32(int32(codeOK)), codeOK
}

// triggerWatches sends e once to each connection that watches it, and removes the one-shot watches that it triggers.
func (s *Server) triggerWatches(e event) {
	recipients := set[*conn]{}
	trigger := func(w watch) {
		for c := range s.watchers[w] {
			recipients[c] = struct{}{}
			if w.kind == dataWatch || w.kind == childWatch {
				s.removeWatch(c, w)
			}
		}
	}
	trigger(watch{persistentWatch, e.path})
	if e.kind == childrenChanged || e.kind == nodeDeleted {
		trigger(watch{childWatch, e.path})
	}
	if e.kind != childrenChanged {
		trigger(watch{dataWatch, e.path})
		for path := e.path; path != "/"; path, _ = splitPath(path) {
			trigger(watch{recursiveWatch, path})
		}
		trigger(watch{recursiveWatch, "/"})
	}
	for c := range recipients {
		s.notify(c, e)
	}
}

// notify sends e unless c may not read the node, as Apache ZooKeeper does (ZOOKEEPER-4799).
func (s *Server) notify(c *conn, e event) {
	if !c.ids.hasPermission(e.acl, permRead) {
		return
	}
	const eventXid, noZxid, stateConnected = -1, -1, 3
	header := wire.Record{}.Int32(eventXid).Int64(noZxid).Int32(int32(codeOK))
	c.out.push(s.zxid, header.Int32(int32(e.kind)).Int32(stateConnected).Text(e.path))
}

// restoreWatches re-arms the watches of a client that has reconnected, and immediately fires
// those whose node has changed since r.seenZxid.
func (s *Server) restoreWatches(c *conn, r *request) {
	for _, path := range r.dataWatches {
		switch n := s.tree.nodes[path]; {
		case n == nil:
			s.notify(c, event{nodeDeleted, path, openACL})
		case n.mzxid > r.seenZxid:
			s.notify(c, event{dataChanged, path, n.acl})
		default:
			s.addWatch(c, watch{dataWatch, path})
		}
	}
	for _, path := range r.existWatches {
		if n := s.tree.nodes[path]; n != nil {
			s.notify(c, event{nodeCreated, path, n.acl})
		} else {
			s.addWatch(c, watch{dataWatch, path})
		}
	}
	for _, path := range r.childWatches {
		switch n := s.tree.nodes[path]; {
		case n == nil:
			s.notify(c, event{nodeDeleted, path, openACL})
		case n.pzxid > r.seenZxid:
			s.notify(c, event{childrenChanged, path, n.acl})
		default:
			s.addWatch(c, watch{childWatch, path})
		}
	}
	for _, path := range r.persistentWatches {
		s.addWatch(c, watch{persistentWatch, path})
	}
	for _, path := range r.recursiveWatches {
		s.addWatch(c, watch{recursiveWatch, path})
	}
}

// findWatches serves checkWatches and removeWatches.
func (s *Server) findWatches(c *conn, r *request) code {
	result := codeNoWatcher
	for _, kind := range kindsByWatcherType[r.watcherType] {
		w := watch{kind, r.path}
		if _, ok := c.watches[w]; !ok {
			continue
		}
		result = codeOK
		if r.op == wire.OpRemoveWatches {
			s.removeWatch(c, w)
		}
	}
	return result
}
