package registry

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/usherlb/usher/zoo"
)

const (
	// minLeavingDuration is the minimum lifetime of a znode with Leaving set, so that a delayed watcher
	// still reads it and can distinguish the deregistration from an expiry.
	minLeavingDuration = time.Second
	// closeStepTimeout bounds each of the two writes in Registration.Close.
	closeStepTimeout = 2 * time.Second
)

// Registration keeps one instance registered until Close. It registers again after deletion of
// its znode, expiry of its session and loss of the ensemble's data.
type Registration struct {
	client         *Client
	service        string
	counters       func() (load, connections int)
	adapters       map[int]*adapter // by index in layouts
	isExternalOnly bool
	node           *zoo.Node      // the native znode; nil if isExternalOnly
	retireTasks    sync.WaitGroup // a goroutine per retired node
	close          func() error
	closing        chan struct{}
	leaving        chan struct{} // closed when the instance is marked as leaving
	deregistered   chan struct{} // closed when no more nodes will be retired
	countersDone   chan struct{} // closed when runCounterLoop has returned

	mu                 sync.Mutex               // guards the fields below, and orders writes to node
	layouts            []Layout                 // the external layouts
	desired            Instance                 // as last given by the caller
	published          Instance                 // as last given to node
	leavingConfirmedAt time.Time                // when ZooKeeper first confirmed the leaving node
	externalNodes      map[string]*externalNode // the znodes in external layouts, by path
	retiredNodes       []*zoo.Node              // obsolete external znodes, which may still exist
}

// RegisterOption configures Register.
type RegisterOption func(*Registration)

// WithCounters publishes what read returns as the instance's Load and
// Connections. It is called from Register, then about once a second until Close.
func WithCounters(read func() (load, connections int)) RegisterOption {
	return func(r *Registration) { r.counters = read }
}

// Register validates inst and starts registering it. It does not wait for ZooKeeper; Wait does.
func (c *Client) Register(inst Instance, opts ...RegisterOption) (*Registration, error) {
	inst, err := normalizeRegistration(c.withZone(inst))
	if err != nil {
		return nil, fmt.Errorf("registry: register: %w", err)
	}
	if inst.Started.IsZero() {
		inst.Started = time.Now()
	}
	r := &Registration{
		client: c, service: inst.Service, desired: inst, published: inst,
		closing: make(chan struct{}), leaving: make(chan struct{}), deregistered: make(chan struct{}),
		countersDone: make(chan struct{}), externalNodes: map[string]*externalNode{},
	}
	r.close = sync.OnceValue(r.deregister)
	for _, opt := range opts {
		opt(r)
	}
	r.createAdapters()
	nodeSets, err := r.encodeExternalNodes(inst)
	if err != nil {
		return nil, r.wrapError("register", err)
	}
	if r.counters != nil {
		r.published.Load, r.published.Connections = r.readCounters()
	}
	err = c.track(func() closer {
		r.mu.Lock()
		defer r.mu.Unlock()
		if !r.isExternalOnly {
			r.node = c.zoo.KeepNode(getServicePath(r.service), encodeInstance(r.published))
		}
		r.reconcileExternalNodes(nodeSets)
		for _, a := range r.adapters {
			c.tasks.Go(func() { r.runAdapter(a) })
		}
		c.tasks.Go(func() {
			r.runCounterLoop()
			<-r.deregistered
			r.retireTasks.Wait()
			if r.node != nil {
				<-r.node.Done()
			}
		})
		return r
	})
	if err != nil {
		return nil, r.wrapError("register", err)
	}
	return r, nil
}

// withZone labels inst with the client's zone, unless it has a zone label.
func (c *Client) withZone(inst Instance) Instance {
	if c.zone != "" {
		labels := map[string]string{"zone": c.zone}
		maps.Copy(labels, inst.Metadata)
		inst.Metadata = labels
	}
	return inst
}

// Validate returns the error, if any, with which Register would reject inst.
func (inst Instance) Validate() error {
	_, err := normalizeRegistration(inst)
	return err
}

// normalizeRegistration validates inst and returns a normalized deep copy.
func normalizeRegistration(inst Instance) (Instance, error) {
	service, err := normalizeServiceName(inst.Service)
	if err != nil {
		return Instance{}, err
	}
	inst.Service = service
	inst, err = inst.normalize()
	if err != nil {
		return Instance{}, err
	}
	inst.Metadata, inst.Headers, inst.Methods = maps.Clone(inst.Metadata), maps.Clone(inst.Headers), maps.Clone(inst.Methods)
	for service, methods := range inst.Methods {
		inst.Methods[service] = slices.Clone(methods)
	}
	largest := inst
	largest.Load, largest.Connections, largest.Leaving = new(maxCounter), new(maxCounter), true
	return inst, validateSize(encodeInstance(largest), maxDocumentBytes)
}

// Wait blocks until ZooKeeper has the instance as given to the last Register or Update. If ZooKeeper
// rejects the write, Wait returns the error while the registration keeps retrying.
func (r *Registration) Wait(ctx context.Context) error {
	select {
	case <-r.deregistered:
		return r.wrapError("register", ErrClosed)
	default:
		return r.wrapError("register", r.waitForNodes(ctx))
	}
}

// Update replaces the instance's data, without waiting. A change of only Load or Connections is written
// within about a second, unless WithCounters supplies them; any other change is written immediately.
// Service cannot change and may be empty. Update fails after Leave.
func (r *Registration) Update(inst Instance) error {
	if inst.Service == "" {
		inst.Service = r.service
	}
	inst, err := normalizeRegistration(r.client.withZone(inst))
	if err != nil {
		return r.wrapError("update", err)
	}
	if inst.Service != r.service {
		return r.wrapError("update", fmt.Errorf("cannot move an instance to service %q", inst.Service))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.published.Leaving {
		return r.wrapError("update", errors.New("the instance has left"))
	}
	if inst.Started.IsZero() {
		inst.Started = r.desired.Started
	}
	nodeSets, err := r.encodeExternalNodes(inst)
	if err != nil {
		return r.wrapError("update", err)
	}
	r.reconcileExternalNodes(nodeSets)
	if inst.Address != r.desired.Address || !maps.EqualFunc(inst.Methods, r.desired.Methods, slices.Equal) {
		r.restartAdapters()
	}
	r.desired = inst
	if !equalIgnoringLoad(inst, r.published) {
		if r.counters != nil {
			inst.Load, inst.Connections = r.published.Load, r.published.Connections
		}
		r.published = inst
		r.replaceNativeNode()
	}
	return nil
}

// Leave marks the instance as leaving, so that clients send no new calls, and waits until
// ZooKeeper has stored that. It takes effect even if ctx ends first, and cannot be undone. In
// external layouts, which have no such flag, it deletes the znodes.
func (r *Registration) Leave(ctx context.Context) error {
	r.markLeaving()
	if err := r.waitForNodes(ctx); err != nil {
		return r.wrapError("leave", err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.leavingConfirmedAt.IsZero() {
		r.leavingConfirmedAt = time.Now()
	}
	return nil
}

func (r *Registration) markLeaving() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.published.Leaving {
		r.published.Leaving = true
		close(r.leaving)
		r.replaceNativeNode()
		r.reconcileExternalNodes(nil)
	}
}

// replaceNativeNode replaces the native znode with one that holds r.published. r.mu is held.
func (r *Registration) replaceNativeNode() {
	if r.node != nil {
		r.node.Replace(encodeInstance(r.published))
	}
}

// Close calls Leave, if necessary, and deletes the znode once it has been marked as leaving for a
// second. It takes at most five seconds. If ZooKeeper is unreachable it returns an error, and the
// znode is deleted on reconnection or session expiry.
func (r *Registration) Close() error { return r.close() }

func (r *Registration) end() error { return r.close() }

func (r *Registration) deregister() error {
	defer r.client.untrack(r)
	close(r.closing)
	<-r.countersDone
	r.markLeaving()
	close(r.deregistered)

	if r.node != nil && (r.node.Path() != "" || r.client.Connected()) {
		ctx, cancel := context.WithTimeout(context.Background(), closeStepTimeout)
		defer cancel()
		// If Leave fails, deletion is still attempted below, and returns its own error.
		if err := r.Leave(ctx); err == nil {
			r.mu.Lock()
			remaining := minLeavingDuration - time.Since(r.leavingConfirmedAt)
			r.mu.Unlock()
			time.Sleep(remaining)
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeStepTimeout)
	defer cancel()
	var errs []error
	if r.node != nil {
		errs = append(errs, r.node.Close(ctx))
	}
	for _, node := range r.retiredNodes { // r.retiredNodes is no longer modified
		errs = append(errs, node.Close(ctx))
	}
	return r.wrapError("deregister", errors.Join(errs...))
}

func (r *Registration) wrapError(operation string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("registry: %s %q: %w", operation, r.service, err)
}
