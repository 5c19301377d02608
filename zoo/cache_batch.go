package zoo

import (
	"context"
	"sync"

	"github.com/go-zookeeper/zk"

	"github.com/usherlb/usher/zoo/internal/driver"
)

// ZooKeeper's cost per request far exceeds its cost per node, so children are read in batches.
const (
	// minBatchSize is the smallest child count that justifies a batch's second round trip.
	minBatchSize = 4
	// maxBatchSize keeps a reply within driver.MaxReplySize even if every child has ZooKeeper's maximum size.
	maxBatchSize = 60
	// maxBatchBytes keeps a request well within ZooKeeper's limit.
	maxBatchBytes = 128 << 10
)

// fetchChildren reads children concurrently, and sets a watch on each one that it could read.
func (s *CacheSet) fetchChildren(ctx context.Context, children []*cachedChild) []Child {
	results := make([]Child, len(children))
	var reads sync.WaitGroup
	start := func(read func()) {
		select {
		case s.readSlots <- struct{}{}:
			reads.Go(func() {
				read()
				<-s.readSlots
			})
		case <-ctx.Done():
			read() // It fails immediately.
		}
	}
	for from := 0; len(children)-from >= minBatchSize; from += maxBatchSize {
		to := min(from+maxBatchSize, len(children))
		start(func() { copy(results[from:to], s.client.readBatch(ctx, children[from:to])) })
		if from == 0 {
			reads.Wait() // A server without multiRead then rejects only the first batch.
		}
	}
	reads.Wait()
	// Children that no batch returned are read individually, which also yields their errors.
	for i, child := range children {
		if result := &results[i]; result.Name == "" {
			result.Name = child.name
			s.client.unwatch(child.path, &child.sub)
			start(func() { result.Data, result.Stat, result.Err = s.client.getAndWatch(ctx, child.path, &child.sub) })
		}
	}
	reads.Wait()
	return results
}

// readBatch makes one attempt to read and watch children. It returns a zero Child for one that it
// could not read, and nil if the attempt failed, as it does on ZooKeeper before 3.6.
func (c *Client) readBatch(ctx context.Context, children []*cachedChild) []Child {
	s, err := c.waitForSession(ctx)
	if err != nil || s.lacksMultiRead.Load() {
		return nil
	}
	paths, size := make([]string, len(children)), 0
	for i, child := range children {
		paths[i], err = c.resolvePath(child.path, nil)
		size += len(paths[i])
		if err != nil || size > maxBatchBytes {
			return nil
		}
	}
	subscribe := func() {
		for i, child := range children {
			c.watches.add(dataWatch, paths[i], &child.sub)
		}
	}
	r, err := sendRequest(ctx, c, subscribe, func(conn *zk.Conn) ([]driver.NodeData, error) { return driver.ReadAndWatch(conn, paths) })
	if err != nil {
		return nil
	}
	nodes, _, err := r.wait(ctx, c)
	if err != nil {
		return nil
	}
	results := make([]Child, len(nodes))
	for i := range nodes {
		if node := &nodes[i]; node.Found {
			results[i] = Child{Name: children[i].name, Data: node.Data, Stat: convertStat(&node.Stat)}
		}
	}
	return results
}
