package zoo

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/go-zookeeper/zk"
)

// Stat is a node's metadata.
type Stat struct {
	Czxid          int64 // the transaction that created the node
	Mzxid          int64 // the transaction that last set its data
	Pzxid          int64 // the transaction that last added or removed a child
	Version        int32 // changes to its data
	Cversion       int32 // changes to its children
	EphemeralOwner int64 // the session that owns an ephemeral node, else 0
	DataLength     int32
	NumChildren    int32
	Created        time.Time
	Modified       time.Time
}

func convertStat(s *zk.Stat) Stat {
	return Stat{
		Czxid: s.Czxid, Mzxid: s.Mzxid, Pzxid: s.Pzxid,
		Version: s.Version, Cversion: s.Cversion,
		EphemeralOwner: s.EphemeralOwner, DataLength: s.DataLength, NumChildren: s.NumChildren,
		Created: time.UnixMilli(s.Ctime), Modified: time.UnixMilli(s.Mtime),
	}
}

// Get returns a node's data.
func (c *Client) Get(ctx context.Context, path string) ([]byte, Stat, error) {
	return c.getAndWatch(ctx, path, nil)
}

// Exists reports whether a node exists. A missing node is not an error.
func (c *Client) Exists(ctx context.Context, path string) (Stat, bool, error) {
	return c.existsAndWatch(ctx, path, nil)
}

// Children returns the names of a node's children, in no particular order.
func (c *Client) Children(ctx context.Context, path string) ([]string, Stat, error) {
	return c.listAndWatch(ctx, path, nil)
}

// Sync waits until the connected server has caught up with the leader, so that
// the next read sees what other clients wrote before the call.
func (c *Client) Sync(ctx context.Context, path string) error {
	fullPath, err := c.resolvePath(path, nil)
	if err == nil {
		err = c.syncFullPath(ctx, fullPath)
	}
	return wrapOpError("sync", path, err)
}

func (c *Client) syncFullPath(ctx context.Context, fullPath string) error {
	_, err := callIdempotent(ctx, c, nil, func(conn *zk.Conn) (string, error) { return conn.Sync(fullPath) })
	return err
}

// getAndWatch is Get that also subscribes sub, unless it fails.
func (c *Client) getAndWatch(ctx context.Context, path string, sub *subscriber) ([]byte, Stat, error) {
	data, stat, err := readNode(ctx, c, path, dataWatch, sub, (*zk.Conn).Get)
	return data, stat, wrapOpError("get", path, err)
}

// listAndWatch is Children that also subscribes sub, unless it fails.
func (c *Client) listAndWatch(ctx context.Context, path string, sub *subscriber) ([]string, Stat, error) {
	names, stat, err := readNode(ctx, c, path, childWatch, sub, (*zk.Conn).Children)
	return slices.DeleteFunc(names, isInvalidChildName), stat, wrapOpError("list", path, err)
}

// existsAndWatch is Exists that also subscribes sub, whether or not the node exists.
func (c *Client) existsAndWatch(ctx context.Context, path string, sub *subscriber) (Stat, bool, error) {
	found, stat, err := readNode(ctx, c, path, dataWatch, sub, (*zk.Conn).Exists)
	if !found {
		stat = Stat{}
	}
	return stat, found, wrapOpError("stat", path, err)
}

// readOrWatchCreation is getAndWatch or listAndWatch, except that after ErrNoNode sub is
// subscribed to the node's creation.
func readOrWatchCreation[T any](ctx context.Context, c *Client, path string, sub *subscriber,
	read func(context.Context, string, *subscriber) (T, Stat, error),
) (T, Stat, error) {
	for {
		value, stat, err := read(ctx, path, sub)
		if !errors.Is(err, ErrNoNode) {
			return value, stat, err
		}
		_, exists, existsErr := c.existsAndWatch(ctx, path, sub)
		if existsErr != nil || !exists {
			return value, stat, cmp.Or(existsErr, err)
		}
	}
}

// readNode performs one of go-zookeeper's reads. Unless sub is nil, it is subscribed before
// each attempt, so that no change after the read can be missed.
func readNode[T any](ctx context.Context, c *Client, path string, kind watchKind, sub *subscriber,
	read func(*zk.Conn, string) (T, *zk.Stat, error),
) (T, Stat, error) {
	type reply struct {
		value T
		stat  *zk.Stat
	}
	var zero T
	fullPath, err := c.resolvePath(path, nil)
	if err != nil {
		return zero, Stat{}, err
	}
	call := func(conn *zk.Conn) (reply, error) {
		value, stat, err := read(conn, fullPath)
		return reply{value, stat}, err
	}
	var subscribed bool
	var subscribe func()
	if sub != nil {
		subscribe = func() {
			isAdded := c.watches.add(kind, fullPath, sub)
			subscribed = subscribed || isAdded
		}
	}
	r, err := callIdempotent(ctx, c, subscribe, call)
	if err != nil {
		if subscribed {
			c.watches.remove(kind, fullPath, sub)
		}
		return zero, Stat{}, err
	}
	return r.value, convertStat(r.stat), nil
}
