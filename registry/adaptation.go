package registry

import "context"

// adapter updates a registration when the znodes that an AdaptiveLayout watches change.
type adapter struct {
	layout          AdaptiveLayout
	index           int           // in Registration.layouts
	ready           chan struct{} // closed once the layout has adapted for the first time
	restartRequests chan struct{} // signaled when the watches must be restarted
}

func (a *adapter) isReady() bool {
	select {
	case <-a.ready:
		return true
	default:
		return false
	}
}

func (r *Registration) createAdapters() {
	r.adapters = map[int]*adapter{}
	for i, layout := range r.layouts {
		if adaptive, ok := layout.(AdaptiveLayout); ok && !r.desired.Leaving {
			r.adapters[i] = &adapter{layout: adaptive, index: i, ready: make(chan struct{}), restartRequests: make(chan struct{}, 1)}
		}
	}
}

func (r *Registration) restartAdapters() {
	for _, a := range r.adapters {
		select {
		case a.restartRequests <- struct{}{}:
		default:
		}
	}
}

// runAdapter watches the layout's znodes until the instance is marked as leaving.
func (r *Registration) runAdapter(a *adapter) {
	for {
		r.mu.Lock()
		inst := r.desired
		r.mu.Unlock()
		var getLayout func() Layout
		wc := newWatchContext(r.service, r.client.caches, r.client.log, func(*View, bool) { r.replaceLayout(a, getLayout()) })
		wc.runSerialized(func() { getLayout = a.layout.Adapt(inst, wc) })
		select {
		case <-a.restartRequests:
			wc.close()
		case <-r.leaving:
			wc.close()
			return
		}
	}
}

// replaceLayout encodes the instance with layout or, if that fails, with the previous layout.
func (r *Registration) replaceLayout(a *adapter, layout Layout) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.published.Leaving {
		return
	}
	if !a.isReady() {
		close(a.ready)
	}
	previous := r.layouts[a.index]
	r.layouts[a.index] = layout
	nodeSets, err := r.encodeExternalNodes(r.desired)
	if err != nil {
		r.client.log.Warn("cannot apply rules to a registration", "service", r.service, "error", err)
		r.layouts[a.index] = previous
		nodeSets, err = r.encodeExternalNodes(r.desired)
	}
	if err == nil {
		r.reconcileExternalNodes(nodeSets)
	}
}

// waitForAdapters waits until every adapter is ready, or the instance is marked as leaving.
func (r *Registration) waitForAdapters(ctx context.Context) error {
	for _, a := range r.adapters {
		select {
		case <-a.ready:
		case <-r.leaving:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
