package zoo

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"strings"
	"sync"
	"time"
)

// nodeRetryDelay is the delay before a write that ZooKeeper rejected is retried.
const nodeRetryDelay = time.Second

// Node is an ephemeral znode that lasts until Close. It is created again when
// it is deleted, its session ends or the ensemble loses its data.
// Its methods are safe for concurrent use.
type Node struct {
	client *Client
	parent string
	wake   wakeup
	done   chan struct{}

	mu       sync.Mutex // guards the fields below
	desired  desiredState
	path     string
	isSynced bool          // ZooKeeper matches desired
	err      error         // the error of the last attempt
	changed  chan struct{} // closed and replaced after each attempt
}

// desiredState is the state that the caller last requested.
type desiredState struct {
	data       []byte
	generation int // incremented by Replace
	revision   int // incremented by every request
	isRemoved  bool
}

// KeepNode keeps a uniquely named ephemeral child of parent in existence,
// creating parent if it is missing. It does not wait for ZooKeeper. The node
// takes ownership of data, as it does in Set and Replace.
func (c *Client) KeepNode(parent string, data []byte) *Node {
	return c.startNode(parent, data, func(sub *subscriber) nodeWriter {
		return &uniqueWriter{client: c, prefix: path.Join(parent, strings.ToLower(rand.Text())) + "-", sub: sub}
	})
}

func (c *Client) startNode(parent string, data []byte, writer func(*subscriber) nodeWriter) *Node {
	n := &Node{
		client:  c,
		parent:  parent,
		wake:    newWakeup(),
		done:    make(chan struct{}),
		desired: desiredState{data: data},
		changed: make(chan struct{}),
	}
	go n.run(writer(&subscriber{notify: n.wake.signal}))
	return n
}

// Set changes the node's data in place, which triggers only data watches. It does not block.
func (n *Node) Set(data []byte) {
	n.updateDesiredState(func(g *desiredState) { g.data = data })
}

// Replace replaces the znode with a new one in a single transaction, so that child watches on
// the parent fire, and no reader sees both or neither. It does not block.
func (n *Node) Replace(data []byte) {
	n.updateDesiredState(func(g *desiredState) { g.data, g.generation = data, g.generation+1 })
}

// Path returns where the znode was last seen, or "" before it is first created.
func (n *Node) Path() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.path
}

// Wait blocks until ZooKeeper holds the node with its latest data. If ZooKeeper rejects the
// write, Wait returns that error while the node keeps retrying.
func (n *Node) Wait(ctx context.Context) error {
	for {
		n.mu.Lock()
		removed, isSynced, err, changed := n.desired.isRemoved, n.isSynced, n.err, n.changed
		n.mu.Unlock()
		switch {
		case removed:
			return ErrClosed
		case isSynced || err != nil:
			return err
		}
		select {
		case <-changed:
		case <-n.done:
			return ErrClosed
		case <-ctx.Done():
			return n.wrapContextError(ctx, "create")
		}
	}
}

// Close removes the node. If ctx ends first, removal continues in the background until it
// succeeds or the client closes; calling Close again waits for that.
func (n *Node) Close(ctx context.Context) error {
	n.updateDesiredState(func(g *desiredState) { g.isRemoved = true })
	select {
	case <-n.done:
		return nil
	case <-ctx.Done():
		return n.wrapContextError(ctx, "remove")
	}
}

// Done is closed once the node has been removed or the client closed.
func (n *Node) Done() <-chan struct{} { return n.done }

func (n *Node) wrapContextError(ctx context.Context, verb string) error {
	return fmt.Errorf("zoo: %s a node under %s on %s: %w", verb, n.parent, n.client.Ensemble(), ctx.Err())
}

func (n *Node) updateDesiredState(change func(*desiredState)) {
	n.mu.Lock()
	change(&n.desired)
	n.desired.revision++
	n.isSynced, n.err = false, nil
	n.mu.Unlock()
	n.wake.signal()
}

// recordResult records the result of an attempt to reconcile desired.
func (n *Node) recordResult(desired desiredState, znodePath string, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if desired.revision == n.desired.revision {
		n.isSynced, n.err = err == nil, err
	}
	if err == nil {
		n.path = znodePath
	}
	close(n.changed)
	n.changed = make(chan struct{})
}

func (n *Node) run(w nodeWriter) {
	defer close(n.done)
	defer w.stopWatching()
	var isFailing bool
	for {
		select {
		case <-n.wake: // This iteration observes the cause of the signal, such as the node's own write.
		default:
		}
		status, statusChanged := n.client.Status()
		n.mu.Lock()
		desired := n.desired
		n.isSynced = n.isSynced && status.State == Connected
		n.mu.Unlock()

		var retry <-chan time.Time
		switch {
		case status.State == Closed, desired.isRemoved && !w.hasWritten():
			n.recordResult(desired, "", ErrClosed)
			return
		case status.State == Connected:
			// Operations end when the client closes, so they need no deadline.
			done, err := w.reconcileOnce(context.Background(), desired)
			if errors.Is(err, ErrUnknownOutcome) || (err == nil && !done) {
				continue
			}
			n.recordResult(desired, w.getPath(), err)
			if err != nil && !isFailing && !errors.Is(err, ErrClosed) {
				n.client.log.Error("ZooKeeper rejected an ephemeral node; retrying", "parent", n.parent, "error", err)
			}
			isFailing = err != nil
			if isFailing {
				retry = time.After(nodeRetryDelay)
			} else if desired.isRemoved {
				return
			}
		}
		select {
		case <-n.wake:
		case <-statusChanged:
		case <-retry:
		case <-time.After(n.client.getResyncDelay(1)):
		}
	}
}

// nodeWriter reconciles ZooKeeper with a desiredState. Only the Node's goroutine uses it.
type nodeWriter interface {
	// reconcileOnce makes at most one change, and reports whether none was needed.
	reconcileOnce(ctx context.Context, desired desiredState) (done bool, err error)
	// getPath returns the znode's path.
	getPath() string
	// hasWritten reports whether a znode may exist that has to be removed.
	hasWritten() bool
	// stopWatching unsubscribes from the znode.
	stopWatching()
}
