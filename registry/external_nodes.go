package registry

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/usherlb/usher/zoo"
)

// externalNode is one znode of a registration in an external layout.
type externalNode struct {
	*zoo.Node
	nodeSet atomic.Pointer[NodeSet] // the latest that contains the node
}

func (n *externalNode) prepare(ctx context.Context, z *zoo.Client) error {
	if prepare := n.nodeSet.Load().Prepare; prepare != nil {
		return prepare(ctx, z)
	}
	return nil
}

// encodeExternalNodes returns, for the path of each znode that inst needs in external layouts, its NodeSet.
func (r *Registration) encodeExternalNodes(inst Instance) (map[string]*NodeSet, error) {
	nodeSets := map[string]*NodeSet{}
	if inst.Leaving {
		return nodeSets, nil
	}
	for i, layout := range r.layouts {
		nodeSet, err := layout.Encode(inst)
		if err != nil {
			return nil, err
		}
		if a := r.adapters[i]; a != nil && !a.isReady() {
			continue
		}
		for path, data := range nodeSet.Nodes {
			if nodeSets[path] != nil {
				return nil, fmt.Errorf("two layouts would both write %q", path)
			}
			if err := validateSize(data, maxDocumentBytes); err != nil {
				return nil, err
			}
			nodeSets[path] = &nodeSet
		}
	}
	return nodeSets, nil
}

// reconcileExternalNodes creates, updates and deletes znodes to match nodeSets. An obsolete
// znode is deleted only after the new ones exist. r.mu is held.
func (r *Registration) reconcileExternalNodes(nodeSets map[string]*NodeSet) {
	var added []*zoo.Node
	for path, nodeSet := range nodeSets {
		if node := r.externalNodes[path]; node != nil {
			node.nodeSet.Store(nodeSet)
			node.Set(nodeSet.Nodes[path])
			continue
		}
		node := &externalNode{}
		node.nodeSet.Store(nodeSet)
		node.Node = r.client.zoo.KeepNodeAt(path, nodeSet.Nodes[path], node.prepare)
		r.externalNodes[path] = node
		added = append(added, node.Node)
	}
	r.retiredNodes = slices.DeleteFunc(r.retiredNodes, isDone)
	for path, node := range r.externalNodes {
		if nodeSets[path] != nil {
			continue
		}
		delete(r.externalNodes, path)
		r.retiredNodes = append(r.retiredNodes, node.Node)
		r.retireTasks.Go(func() {
			for _, successor := range added {
				_ = successor.Wait(context.Background()) // Registration.Wait reports an access error
			}
			_ = node.Close(context.Background()) // fails only when its context ends
		})
	}
}

func isDone(node *zoo.Node) bool {
	select {
	case <-node.Done():
		return true
	default:
		return false
	}
}

// waitForNodes waits until the registration's current znodes exist and its retired ones are deleted.
func (r *Registration) waitForNodes(ctx context.Context) error {
	if err := r.waitForAdapters(ctx); err != nil {
		return err
	}
	r.mu.Lock()
	externalNodes, retired := slices.Collect(maps.Values(r.externalNodes)), slices.Clone(r.retiredNodes)
	r.mu.Unlock()
	if r.node != nil {
		if err := r.node.Wait(ctx); err != nil {
			return err
		}
	}
	for _, node := range externalNodes {
		err := node.Wait(ctx)
		if errors.Is(err, ErrClosed) && r.isRetired(node) {
			return r.waitForNodes(ctx) // a concurrent update has retired the node
		}
		if err != nil {
			return err
		}
	}
	for _, node := range retired {
		if err := node.Close(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (r *Registration) isRetired(node *externalNode) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !slices.Contains(slices.Collect(maps.Values(r.externalNodes)), node)
}
