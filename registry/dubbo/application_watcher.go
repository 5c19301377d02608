package dubbo

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/usherlb/usher/internal/backoff"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/dubbo/internal/dubbourl"
	"github.com/usherlb/usher/zoo"
)

const (
	// lookupFanOut is how many instances a lookup queries concurrently, so that an unresponsive one causes no delay.
	lookupFanOut  = 3
	lookupTimeout = 3 * time.Second
)

var lookupBackoff = backoff.Policy{Initial: 500 * time.Millisecond, Max: 30 * time.Second}

// applicationWatcher watches the instances of one application, and their metadata.
type applicationWatcher struct {
	*interfaceWatcher
	name      string
	stop      func()
	nodes     map[string]*instanceNode // by znode name
	revisions map[string]*revision
}

// instanceNode is an instance's znode, and the providers derived from it and its revision.
type instanceNode struct {
	*serviceInstance // nil if it exports nothing or could not be read
	path             string
	err              error

	revision  *revision
	sourceDoc *metadataDocument // the source of providers; nil if they are placeholders
	providers []*dubbourl.Provider
}

// revision is the metadata that instances of one build and configuration share.
type revision struct {
	stop           func()
	isRead         bool // its znode has been read
	doc            *metadataDocument
	exports        []export
	err            error // why doc is nil; nil during the first lookup
	isLookupActive bool  // a lookup, or the backoff after one, is in progress
	retryDelay     time.Duration
}

func (r *revision) setMetadata(doc *metadataDocument, iface string) {
	r.doc, r.exports, r.err = doc, doc.listExports(iface), nil
}

func (r *revision) wrapError() error {
	return fmt.Errorf("it gets no calls while its group and version are unknown: %w", r.err)
}

func openApplicationWatcher(parent *interfaceWatcher, name string) *applicationWatcher {
	a := &applicationWatcher{interfaceWatcher: parent, name: name, nodes: map[string]*instanceNode{}, revisions: map[string]*revision{}}
	dir := parent.layout.getApplicationPath(name)
	a.stop = parent.wc.WatchChildren(dir, func(update zoo.CacheUpdate) {
		for _, name := range update.Removed {
			delete(a.nodes, name)
		}
		instances := decodeAll(update.Changed, func(child *zoo.Child) (*serviceInstance, error) {
			if child.Err != nil {
				return nil, child.Err
			}
			return decodeServiceInstance(name, child.Data)
		})
		for i, child := range update.Changed {
			if child.Err != nil && a.nodes[child.Name] != nil {
				continue // its last value is kept
			}
			node := &instanceNode{serviceInstance: instances[i].value, path: dir + "/" + child.Name, err: instances[i].err}
			a.nodes[child.Name] = node
			if instance := node.serviceInstance; instance != nil && a.revisions[instance.revision] == nil {
				a.revisions[instance.revision] = a.openRevision(instance.revision)
			}
		}
	})
	return a
}

func (a *applicationWatcher) close() {
	a.stop()
	for _, r := range a.revisions {
		r.stop()
	}
}

// reconcile adds the application's providers to resolved, and returns the instances whose metadata is unavailable.
func (a *applicationWatcher) reconcile(resolved resolution) (unresolved []*instanceNode) {
	instancesByRevision := map[string][]*serviceInstance{}
	for _, node := range a.nodes {
		if node.serviceInstance == nil {
			node.addTo(resolved)
			continue
		}
		id := node.serviceInstance.revision
		instancesByRevision[id] = append(instancesByRevision[id], node.serviceInstance)
		switch r := a.revisions[id]; {
		case r.doc != nil:
			node.resolve(r, r.exports)
			node.addTo(resolved)
		case r.err != nil:
			node.resolve(r, []export{node.newPlaceholderExport(a.iface)})
			unresolved = append(unresolved, node)
		}
	}
	maps.DeleteFunc(a.revisions, func(id string, r *revision) bool {
		if instancesByRevision[id] == nil {
			r.stop()
		}
		return instancesByRevision[id] == nil
	})
	for id, r := range a.revisions {
		if r.isRead && r.doc == nil && !r.isLookupActive {
			a.startLookup(id, r, instancesByRevision[id])
		}
	}
	return unresolved
}

// openRevision watches a revision's znode. Its content is immutable, so it stays valid after the znode is deleted.
func (a *applicationWatcher) openRevision(id string) *revision {
	r := &revision{}
	path := a.layout.getMetadataPath(a.name, id)
	r.stop = a.wc.WatchData(path, func(data []byte) {
		r.isRead = true
		if len(data) == 0 {
			return
		}
		if doc, err := decodeMetadata(data); err == nil {
			r.setMetadata(doc, a.iface)
		} else if r.doc == nil {
			r.err = fmt.Errorf("%s: %w", path, err)
		}
	})
	return r
}

// startLookup requests the metadata that ZooKeeper lacks from instances. After a
// failure, reconcile calls it again when the backoff has elapsed.
func (a *applicationWatcher) startLookup(id string, r *revision, instances []*serviceInstance) {
	var addresses []string
	var addressErr error
	for _, i := range rand.Perm(len(instances)) {
		address, err := instances[i].getMetadataAddress()
		if err != nil {
			addressErr = err
			continue
		}
		addresses = append(addresses, address)
		if len(addresses) == lookupFanOut {
			break
		}
	}
	r.isLookupActive = true
	a.wc.RunAsync(func(ctx context.Context) func() {
		doc, err := fetchFromAny(ctx, addresses, a.name, id)
		return func() {
			if doc != nil {
				r.setMetadata(doc, a.iface)
				return
			}
			if err == nil {
				err = addressErr
			}
			r.err = fmt.Errorf("%s holds no valid metadata, and %w", a.layout.getMetadataPath(a.name, id), err)
			r.retryDelay = lookupBackoff.Next(r.retryDelay)
			a.wc.RunAfter(r.retryDelay, func() { r.isLookupActive = false })
		}
	})
}

// fetchFromAny returns the first successful response. Without addresses it returns nil, nil.
func fetchFromAny(ctx context.Context, addresses []string, app, revision string) (*metadataDocument, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	docs, errs := make([]*metadataDocument, len(addresses)), make([]error, len(addresses))
	var requests sync.WaitGroup
	for i, address := range addresses {
		requests.Go(func() {
			docs[i], errs[i] = fetchMetadata(ctx, address, app, revision)
			if errs[i] == nil {
				cancel()
			}
		})
	}
	requests.Wait()
	if i := slices.Index(errs, nil); i >= 0 {
		return docs[i], nil
	}
	if len(errs) == 0 {
		return nil, nil
	}
	return nil, fmt.Errorf("the metadata request to %s failed: %w", addresses[0], errs[0])
}

// resolve builds the node's providers, unless they are up to date.
func (n *instanceNode) resolve(r *revision, exports []export) {
	if n.revision == r && n.sourceDoc == r.doc {
		return
	}
	n.revision, n.sourceDoc, n.providers, n.err = r, r.doc, nil, nil
	for _, e := range exports {
		p, err := n.newProvider(e)
		n.err = errors.Join(n.err, err)
		if err == nil {
			n.providers = append(n.providers, p)
		}
	}
}

func (n *instanceNode) addTo(resolved resolution) {
	for _, p := range n.providers {
		resolved.add(p)
	}
	if n.err != nil {
		resolved.problems[n.path] = n.err
	}
}

// listAddresses returns the canonical address of each of the instance's ports.
func (instance *serviceInstance) listAddresses() []string {
	var addresses []string
	for _, entry := range append([]endpoint{{Port: instance.port}}, instance.endpoints...) {
		if address, err := registry.CanonicalAddress(net.JoinHostPort(instance.host, strconv.Itoa(entry.Port))); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}
