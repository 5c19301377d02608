package embedded

import (
	"strings"

	"github.com/usherlb/usher/zoo/internal/wire"
)

type set[T comparable] map[T]struct{}

// index is a map of sets that holds no empty set.
type index[K, V comparable] map[K]set[V]

func (x index[K, V]) add(key K, value V) {
	if x[key] == nil {
		x[key] = set[V]{}
	}
	x[key][value] = struct{}{}
}

func (x index[K, V]) remove(key K, value V) {
	delete(x[key], value)
	if len(x[key]) == 0 {
		delete(x, key)
	}
}

// node is one version of a znode. It is immutable once it is in the tree, so a rollback or
// the store can retain it without copying.
type node struct {
	data                []byte
	acl                 []aclEntry
	czxid, mzxid, pzxid int64
	ctime, mtime        int64 // Unix milliseconds
	version, aversion   int32
	createdChildCount   int32 // children ever created: the next sequence number
	owner               int64 // the session of an ephemeral node
	container           bool
}

// tree holds the nodes by path, and the indexes derived from them.
type tree struct {
	nodes      map[string]*node
	children   index[string, string] // parent's path to names
	ephemerals index[int64, string]  // session to paths
	containers set[string]
}

// systemNodes exist in every ZooKeeper and cannot be deleted. Curator reads
// /zookeeper/config when it starts.
var systemNodes = []string{"/", "/zookeeper", "/zookeeper/config", "/zookeeper/quota"}

func newTree() *tree {
	t := &tree{
		nodes:      map[string]*node{},
		children:   index[string, string]{},
		ephemerals: index[int64, string]{},
		containers: set[string]{},
	}
	for _, path := range systemNodes {
		t.put(path, &node{data: []byte{}, acl: openACL})
	}
	for _, path := range systemNodes {
		t.nodes[path].createdChildCount = int32(len(t.children[path]))
	}
	return t
}

// put stores n at path, or removes the path if n is nil, and returns the previous node.
func (t *tree) put(path string, n *node) *node {
	old := t.nodes[path]
	parent, name := splitPath(path)
	if n == nil {
		delete(t.nodes, path)
		delete(t.containers, path)
		t.children.remove(parent, name)
		t.ephemerals.remove(old.owner, path)
		return old
	}
	t.nodes[path] = n
	if name != "" {
		t.children.add(parent, name)
	}
	if n.owner != 0 {
		t.ephemerals.add(n.owner, path)
	}
	if n.container {
		t.containers[path] = struct{}{}
	}
	return old
}

// appendStat appends the Stat record of the node at path, which must exist.
func (t *tree) appendStat(r wire.Record, path string) wire.Record {
	n, children := t.nodes[path], int32(len(t.children[path]))
	deleted := n.createdChildCount - children
	return r.Int64(n.czxid).Int64(n.mzxid).Int64(n.ctime).Int64(n.mtime).
		Int32(n.version).Int32(n.createdChildCount + deleted).Int32(n.aversion).Int64(n.owner).
		Int32(int32(len(n.data))).Int32(children).Int64(n.pzxid)
}

func splitPath(path string) (parent, name string) {
	slash := strings.LastIndexByte(path, '/')
	if slash <= 0 {
		return "/", path[slash+1:]
	}
	return path[:slash], path[slash+1:]
}
