package embedded

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/usherlb/usher/zoo/internal/wire"
)

// Create modes. The first four are combinations of two bits.
const (
	modeEphemeral     = 1
	modeSequential    = 2
	modeContainer     = 4
	modeTTL           = 5
	modeSequentialTTL = 6
)

const anyVersion = -1

// txn is a group of writes with one zxid. It modifies the tree immediately, so that later writes see earlier
// ones, and ends in Server.commit or rollback. A write that fails has changed nothing.
type txn struct {
	tree     *tree
	zxid     int64
	now      int64
	replaced []replacement
	events   []event
}

type replacement struct {
	path string
	old  *node
}

func (s *Server) beginTxn() *txn {
	return &txn{tree: s.tree, zxid: s.zxid + 1, now: time.Now().UnixMilli()}
}

// commit queues the writes of x for the store and fires their watches.
func (s *Server) commit(x *txn) {
	s.zxid = x.zxid
	for _, r := range x.replaced {
		s.unsaved.nodes[r.path] = s.tree.nodes[r.path]
	}
	s.requestSave()
	for _, e := range x.events {
		s.triggerWatches(e)
	}
}

func (x *txn) rollback() {
	for _, r := range slices.Backward(x.replaced) {
		x.tree.put(r.path, r.old)
	}
}

func (x *txn) put(path string, n *node) {
	x.replaced = append(x.replaced, replacement{path, x.tree.put(path, n)})
}

// apply performs one write for c and returns the body of its reply.
func (x *txn) apply(c *conn, r *request) (wire.Record, code) {
	switch r.op {
	case wire.OpCreate, wire.OpCreate2, wire.OpCreateContainer:
		return x.create(c, r)
	case wire.OpDelete:
		return nil, x.delete(c, r)
	case wire.OpSetData:
		return x.setData(c, r)
	case wire.OpSetACL:
		return x.setACL(c, r)
	default: // wire.OpCheck
		n, result := x.tree.find(c.ids, r.path, permRead)
		if result == codeOK && !versionMatches(r.version, n.version) {
			result = codeBadVersion
		}
		return nil, result
	}
}

// find returns the node at path if ids hold one of perms on it.
func (t *tree) find(ids identities, path string, perms int32) (*node, code) {
	n := t.nodes[path]
	switch {
	case n == nil:
		return nil, codeNoNode
	case !ids.hasPermission(n.acl, perms):
		return nil, codeNoAuth
	}
	return n, codeOK
}

func versionMatches(expected, actual int32) bool { return expected == anyVersion || expected == actual }

func (x *txn) create(c *conn, r *request) (wire.Record, code) {
	switch {
	case r.mode == modeTTL || r.mode == modeSequentialTTL:
		return nil, codeUnimplemented
	case r.mode < 0 || r.mode > modeContainer:
		return nil, codeBadArguments
	}
	acl, ok := c.ids.resolveACL(r.acl)
	if !ok {
		return nil, codeInvalidACL
	}
	path := r.path
	parentPath, _ := splitPath(path)
	parent, result := x.tree.find(c.ids, parentPath, permCreate)
	if result != codeOK {
		return nil, result
	}
	if r.mode&modeSequential != 0 {
		path += fmt.Sprintf("%010d", parent.createdChildCount)
	}
	switch {
	case wire.CheckPath(path) != nil:
		return nil, codeBadArguments
	case x.tree.nodes[path] != nil:
		return nil, codeNodeExists
	case parent.owner != 0:
		return nil, codeNoChildrenForEphemerals
	}

	n := &node{
		data: r.data, acl: acl, container: r.op == wire.OpCreateContainer,
		czxid: x.zxid, mzxid: x.zxid, pzxid: x.zxid, ctime: x.now, mtime: x.now,
	}
	if r.mode&modeEphemeral != 0 && !n.container {
		n.owner = c.session.ID
	}
	updatedParent := *parent
	updatedParent.pzxid = x.zxid
	if updatedParent.createdChildCount < math.MaxInt32 { // The counter saturates instead of wrapping.
		updatedParent.createdChildCount++
	}
	x.put(path, n)
	x.put(parentPath, &updatedParent)
	x.events = append(x.events, event{nodeCreated, path, n.acl}, event{childrenChanged, parentPath, parent.acl})

	reply := wire.Record{}.Text(path)
	if r.op != wire.OpCreate {
		reply = x.tree.appendStat(reply, path)
	}
	return reply, codeOK
}

func (x *txn) delete(c *conn, r *request) code {
	if slices.Contains(systemNodes, r.path) {
		return codeBadArguments
	}
	parentPath, _ := splitPath(r.path)
	if _, result := x.tree.find(c.ids, parentPath, permDelete); result != codeOK {
		return result
	}
	switch n := x.tree.nodes[r.path]; {
	case n == nil:
		return codeNoNode
	case !versionMatches(r.version, n.version):
		return codeBadVersion
	case len(x.tree.children[r.path]) > 0:
		return codeNotEmpty
	}
	x.remove(r.path)
	return codeOK
}

// remove deletes a node that exists and has no children.
func (x *txn) remove(path string) {
	parentPath, _ := splitPath(path)
	updatedParent := *x.tree.nodes[parentPath]
	updatedParent.pzxid = x.zxid
	acl := x.tree.nodes[path].acl
	x.put(path, nil)
	x.put(parentPath, &updatedParent)
	x.events = append(x.events, event{nodeDeleted, path, acl}, event{childrenChanged, parentPath, updatedParent.acl})
}

func (x *txn) setData(c *conn, r *request) (wire.Record, code) {
	old, result := x.tree.find(c.ids, r.path, permWrite)
	if result != codeOK {
		return nil, result
	}
	if !versionMatches(r.version, old.version) {
		return nil, codeBadVersion
	}
	n := *old
	n.data, n.version, n.mzxid, n.mtime = r.data, n.version+1, x.zxid, x.now
	x.put(r.path, &n)
	x.events = append(x.events, event{dataChanged, r.path, n.acl})
	return x.tree.appendStat(nil, r.path), codeOK
}

func (x *txn) setACL(c *conn, r *request) (wire.Record, code) {
	acl, ok := c.ids.resolveACL(r.acl)
	if !ok {
		return nil, codeInvalidACL
	}
	old, result := x.tree.find(c.ids, r.path, permAdmin)
	if result != codeOK {
		return nil, result
	}
	if !versionMatches(r.version, old.aversion) {
		return nil, codeBadVersion
	}
	n := *old
	n.acl, n.aversion = acl, n.aversion+1
	x.put(r.path, &n)
	return x.tree.appendStat(nil, r.path), codeOK
}
