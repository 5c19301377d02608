package coord

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/usherlb/usher/zoo"
)

// listFunc is the Children method of a zoo.Client or of its Watches.
type listFunc func(ctx context.Context, path string) ([]string, zoo.Stat, error)

// checkChildName rejects a name that is not a single path segment, or that has surrounding
// whitespace. Package zoo validates the characters.
func checkChildName(description, name string) error {
	if name == "" || name == "." || name == ".." || strings.Contains(name, "/") || name != strings.TrimSpace(name) {
		return fmt.Errorf("%w: %s %.200q must be a znode's name, with no slash and no space around it", zoo.ErrInvalidPath, description, name)
	}
	return nil
}

// readLatest runs read so that it sees every write committed before the call. A sync applies
// to one server only, so both are repeated if the connection changes.
func readLatest(ctx context.Context, z *zoo.Client, path string, read func() error) error {
	for {
		before, _ := z.Status()
		if err := z.Sync(ctx, path); err != nil {
			return err
		}
		err := read()
		if after, _ := z.Status(); after.Epoch == before.Epoch {
			return err
		}
	}
}

func getLatest(ctx context.Context, z *zoo.Client, path string) (data []byte, stat zoo.Stat, err error) {
	err = readLatest(ctx, z, path, func() (err error) {
		data, stat, err = z.Get(ctx, path)
		return err
	})
	return data, stat, err
}

func existsLatest(ctx context.Context, z *zoo.Client, path string) (zoo.Stat, bool, error) {
	_, stat, err := getLatest(ctx, z, path)
	return stat, err == nil, ignoreNoNode(err)
}

// getChildren reads the named children of parent, with the requests pipelined.
// One that is missing has Err set.
func getChildren(ctx context.Context, z *zoo.Client, parent string, names []string) ([]zoo.Child, error) {
	const maxConcurrentReads = 64
	nodes := make([]zoo.Child, len(names))
	var reads errgroup.Group
	reads.SetLimit(maxConcurrentReads)
	for i, name := range names {
		reads.Go(func() error {
			node := &nodes[i]
			node.Name = name
			node.Data, node.Stat, node.Err = z.Get(ctx, parent+"/"+name)
			return ignoreNoNode(node.Err)
		})
	}
	return nodes, reads.Wait()
}

// getNextSequence returns the sequence number of a node's next sequential child. That counts
// creations, while Cversion also counts deletions.
func getNextSequence(parent zoo.Stat) int64 {
	return (int64(uint32(parent.Cversion)) + int64(parent.NumChildren)) / 2
}

// ensureNode creates an empty persistent node and its ancestors if they are missing.
func ensureNode(ctx context.Context, z *zoo.Client, path string) error {
	for {
		_, err := z.Create(ctx, path, nil, zoo.Persistent, zoo.WithParents())
		if errors.Is(err, zoo.ErrNodeExists) {
			return nil
		}
		if !isUnknownOutcome(ctx, err) {
			return err
		}
	}
}

// isUnknownOutcome reports whether a write's outcome is unknown, and ctx still allows determining it.
func isUnknownOutcome(ctx context.Context, err error) bool {
	return errors.Is(err, zoo.ErrUnknownOutcome) && ctx.Err() == nil
}

// isConflict reports whether a write was rejected because the tree had changed.
func isConflict(err error) bool {
	return errors.Is(err, zoo.ErrBadVersion) || errors.Is(err, zoo.ErrNoNode) || errors.Is(err, zoo.ErrNodeExists)
}

func ignoreNoNode(err error) error {
	if errors.Is(err, zoo.ErrNoNode) {
		return nil
	}
	return err
}

// cleanupContext returns a context that keeps the values of ctx, ignores its cancellation, and
// expires after the session timeout of z.
func cleanupContext(ctx context.Context, z *zoo.Client) (context.Context, context.CancelFunc) {
	status, _ := z.Status()
	return context.WithTimeout(context.WithoutCancel(ctx), status.Timeout)
}
