package zoo

import (
	"bytes"
	"context"
	"errors"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/errgroup"
)

// AnyVersion makes a write unconditional.
const AnyVersion = -1

// maxConcurrentDeletes is the number of deletes that DeleteTree keeps in flight.
const maxConcurrentDeletes = 128

// Set replaces a node's data if the node has the given version.
//
// After a lost reply, a Set with AnyVersion is resent. One with a version is never applied twice: if the node
// has changed in a way that this call could have caused, the error is ErrUnknownOutcome.
func (c *Client) Set(ctx context.Context, path string, data []byte, version int32) (Stat, error) {
	fullPath, err := c.resolvePath(path, data)
	if err != nil {
		return Stat{}, wrapOpError("set", path, err)
	}
	data = bytes.Clone(data) // The request can outlive this call.
	w := &write[*zk.Stat]{
		call: func(conn *zk.Conn) (*zk.Stat, error) { return conn.Set(fullPath, data, version) },
		resolveOutcome: func(ctx context.Context, _ int64) (writeResult[*zk.Stat], error) {
			return c.resolveSetOutcome(ctx, path, data, version)
		},
	}
	stat, err := w.run(ctx, c)
	if err != nil {
		return Stat{}, wrapOpError("set", path, err)
	}
	return convertStat(stat), nil
}

func (c *Client) resolveSetOutcome(ctx context.Context, path string, data []byte, version int32) (writeResult[*zk.Stat], error) {
	if version == AnyVersion {
		return writeResult[*zk.Stat]{err: errNotApplied}, nil
	}
	stored, stat, err := c.Get(ctx, path)
	switch {
	case errors.Is(err, ErrNoNode):
		return writeResult[*zk.Stat]{}, errors.New("the reply was lost, and the node no longer exists")
	case err != nil:
		return writeResult[*zk.Stat]{}, err
	case stat.Version == version:
		return writeResult[*zk.Stat]{err: errNotApplied}, nil
	case stat.Version == version+1 && !bytes.Equal(stored, data):
		return writeResult[*zk.Stat]{err: ErrBadVersion}, nil
	default:
		// Equal data is inconclusive: two clients that increment a counter write the same value.
		return writeResult[*zk.Stat]{}, errors.New("the reply was lost, and the node has a later version")
	}
}

// Delete removes a childless node if it has the given version.
//
// After a lost reply, a missing node counts as deleted. A node that may be a successor with
// the same name is not deleted, and the error is ErrUnknownOutcome.
func (c *Client) Delete(ctx context.Context, path string, version int32) error {
	fullPath, err := c.resolvePath(path, nil)
	if err != nil {
		return wrapOpError("delete", path, err)
	}
	w := &write[struct{}]{
		call: func(conn *zk.Conn) (struct{}, error) { return struct{}{}, conn.Delete(fullPath, version) },
		resolveOutcome: func(ctx context.Context, seenZxid int64) (writeResult[struct{}], error) {
			stat, found, err := c.Exists(ctx, path)
			switch {
			case err != nil || !found:
				return writeResult[struct{}]{}, err
			case stat.Czxid > seenZxid:
				return writeResult[struct{}]{}, errors.New("the reply was lost, and the node may have been recreated")
			default:
				return writeResult[struct{}]{err: errNotApplied}, nil
			}
		},
	}
	_, err = w.run(ctx, c)
	return wrapOpError("delete", path, err)
}

// DeleteTree removes a node and its descendants, including those added concurrently. It is not
// atomic. A missing node is not an error; ZooKeeper's own root is rejected.
func (c *Client) DeleteTree(ctx context.Context, path string) error {
	if c.toFullPath(path) == "/" {
		return wrapOpError("delete", path, errors.New("ZooKeeper's root cannot be deleted"))
	}
	return c.deleteTrees(ctx, []string{path})
}

// deleteTrees deletes one level at a time, so that the deletes are pipelined.
func (c *Client) deleteTrees(ctx context.Context, paths []string) error {
	for len(paths) > 0 {
		needsRetry := make([]bool, len(paths))
		children := make([][]string, len(paths))
		group, groupCtx := errgroup.WithContext(ctx)
		group.SetLimit(maxConcurrentDeletes)
		for i, path := range paths {
			group.Go(func() error {
				err := c.Delete(groupCtx, path, AnyVersion)
				if errors.Is(err, ErrNotEmpty) || errors.Is(err, ErrUnknownOutcome) {
					needsRetry[i] = true
					children[i], _, err = c.Children(groupCtx, path)
				}
				return ignoreNoNode(err)
			})
		}
		if err := group.Wait(); err != nil {
			return err
		}
		var retryPaths, childPaths []string
		for i, path := range paths {
			if needsRetry[i] {
				retryPaths = append(retryPaths, path)
			}
			for _, name := range children[i] {
				childPaths = append(childPaths, joinPath(path, name))
			}
		}
		if err := c.deleteTrees(ctx, childPaths); err != nil {
			return err
		}
		paths = retryPaths
	}
	return nil
}
