package zoo

import (
	"context"
	"time"
)

// Apache ZooKeeper consumes a watch without sending its event if the ACL forbids the client to
// read the node at that moment (ZOOKEEPER-4799). Every waiter on a watch therefore also
// compares the node's Stat with that of its last read, periodically.
const (
	defaultResyncInterval = 30 * time.Second
	minResyncInterval     = 10 * time.Millisecond
	maxResyncInterval     = time.Hour
	// resyncNodesPerInterval bounds the cost: a larger group of nodes is checked proportionally less often.
	resyncNodesPerInterval = 300
)

// getResyncDelay returns the time until the next check of a group of nodeCount nodes.
func (c *Client) getResyncDelay(nodeCount int) time.Duration {
	return applyJitter(c.resyncInterval / resyncNodesPerInterval * time.Duration(max(nodeCount, resyncNodesPerInterval)))
}

func (c *Client) isConnected() bool {
	status, _ := c.Status()
	return status.State == Connected
}

// watchedRead is a read that set a watch.
type watchedRead struct {
	path string
	kind watchKind
	stat Stat // zero if the node was missing
}

// isStale reports whether a change from r.stat to current triggers the watch.
func (r watchedRead) isStale(current Stat) bool {
	if r.kind == childWatch {
		return current.Czxid != r.stat.Czxid || current.Pzxid != r.stat.Pzxid
	}
	return current.Mzxid != r.stat.Mzxid
}

// hasStaleRead reports whether any of reads is stale. A failed check counts as not stale.
func (c *Client) hasStaleRead(ctx context.Context, reads []watchedRead) bool {
	for _, read := range reads {
		if !c.isConnected() {
			return false // Reconnection notifies every subscriber.
		}
		current, _, err := c.Exists(ctx, read.path)
		if err == nil && read.isStale(current) {
			return true
		}
	}
	return false
}

// resync schedules the reads that compensate for lost events. It costs one request for the parent and, at longer
// intervals, a batch read of the children, because their data does not affect the parent's Stat.
func (c *Cache) resync(ctx context.Context) {
	client := c.set.client
	if !client.isConnected() {
		return // Reconnection notifies every subscriber.
	}
	current, _, err := client.Exists(ctx, c.path)
	if err != nil || current != c.listedStat {
		c.needsList.Store(true)
	}
	if c.scope == scopeNames || time.Now().Before(c.childResyncAt) {
		return
	}
	c.scheduleChildResync()
	c.set.mu.Lock()
	defer c.set.mu.Unlock()
	for _, child := range c.children {
		c.readyChildren[child] = struct{}{}
	}
}

func (c *Cache) scheduleChildResync() {
	c.childResyncAt = time.Now().Add(c.set.client.getResyncDelay(int(c.set.childCount.Load())))
}
