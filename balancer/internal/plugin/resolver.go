package plugin

import (
	"context"
	"errors"
	"fmt"
	"path"
	"sync"
	"time"

	"google.golang.org/grpc/attributes"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/serviceconfig"

	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/zoo"
)

// Calls wait for a service's first view. At their deadline gRPC would fail them without the cause, so the picker
// fails them shortly before it.
const (
	// firstViewGrace is the minimum time that calls wait for the first view.
	firstViewGrace = 250 * time.Millisecond
	// firstViewTimeout is the maximum time that calls wait for it, regardless of their deadline.
	firstViewTimeout = 10 * time.Second
	// deadlineMargin is how long before its deadline a waiting call fails.
	deadlineMargin = 200 * time.Millisecond
)

// resolverUpdate is the resolver's message to the balancer. It is an attribute of resolver.State: as an attribute
// of an address, each change of load would reopen a connection.
type resolverUpdate struct {
	service string
	reg     *registry.Client
	accept  func(*registry.Instance) bool
	tag     string
	view    *registry.View
	feed    *viewFeed
	// interceptor is nil unless NewClient made the connection.
	interceptor *interceptor
	// healthService is the name in the health watch; "" is the whole server.
	healthService string

	// If view is nil, err is the cause and waited is the time since resolution began.
	err    error
	waited time.Duration
}

type resolverUpdateKey struct{}

// shouldFailFast reports whether the call of ctx should fail instead of waiting longer for the first view.
func (update *resolverUpdate) shouldFailFast(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return update.waited >= firstViewTimeout || ok && update.waited >= firstViewGrace && time.Until(deadline) < deadlineMargin
}

// resolverBuilder resolves through reg or, if that is nil, through the servers that the target names.
type resolverBuilder struct {
	scheme      Scheme
	reg         *registry.Client
	lastViews   *viewCache
	interceptor *interceptor // nil if reg is
}

func (b resolverBuilder) Scheme() string { return b.scheme.Name }

// OverrideAuthority keeps the chroot out of the authority.
func (resolverBuilder) OverrideAuthority(t resolver.Target) string {
	return path.Base(t.URL.EscapedPath())
}

func (b resolverBuilder) Build(t resolver.Target, cc resolver.ClientConn, opts resolver.BuildOptions) (resolver.Resolver, error) {
	r := &serviceResolver{cc: cc, reg: b.reg, release: func() {}, lastViews: b.lastViews, interceptor: b.interceptor}
	defaults := parseDefaultConfig(cc)
	r.usesBuiltinPolicy = opts.DisableServiceConfig && !defaults.selectsPolicy
	if err := r.start(b.scheme, t, defaults); err != nil {
		return nil, fmt.Errorf("balancer: target %q: %w", t.URL.Redacted(), err)
	}
	return r, nil
}

// serviceResolver passes one service's views to one connection.
type serviceResolver struct {
	cc            resolver.ClientConn
	config        *serviceconfig.ParseResult
	service       string
	selection     Selection
	labels        Query
	reg           *registry.Client
	release       func()
	watcher       *registry.Watcher
	stop          context.CancelFunc
	running       sync.WaitGroup
	healthService string
	lastViews     *viewCache
	feed          viewFeed
	cacheKey      string
	interceptor   *interceptor
	// usesBuiltinPolicy is true if the service config selects a grpc-go policy. Such a policy fails RPCs on an empty
	// endpoint list, so UpdateState is not called before the first view.
	usesBuiltinPolicy bool

	// lastView is the last view that was passed to the balancer, or nil.
	lastView *registry.View
}

func (r *serviceResolver) start(scheme Scheme, t resolver.Target, defaults defaultConfig) error {
	servers, service, err := parseTarget(&t.URL)
	if err != nil {
		return err
	}
	r.selection, r.labels, err = scheme.parseSelection(t.URL.RawQuery)
	if err != nil {
		return err
	}
	if r.reg == nil {
		r.reg, r.release, err = acquireSharedClient(servers)
		if err != nil {
			return err
		}
	}
	r.watcher, err = r.reg.Watch(service, r.selection.Watch...)
	if err != nil {
		r.release()
		return err
	}
	r.service, r.healthService = service, defaults.healthService
	r.cacheKey = r.reg.Zoo().Ensemble() + " " + t.URL.String()
	r.config = r.cc.ParseServiceConfig(defaults.merged)
	ctx, stop := context.WithCancel(context.Background())
	r.stop = stop
	r.running.Go(func() { r.runWatchLoop(ctx) })
	return nil
}

// ResolveNow does nothing, as ZooKeeper pushes every change.
func (*serviceResolver) ResolveNow(resolver.ResolveNowOptions) {}

func (r *serviceResolver) Close() {
	r.stop()
	r.running.Wait()
	r.interceptor.setView(nil) // The settings may change while the connection is idle.
	r.saveLastView()
	r.watcher.Close()
	r.release()
}

// runWatchLoop runs until ctx ends or the registry closes. The last view remains in effect.
func (r *serviceResolver) runWatchLoop(ctx context.Context) {
	if announce := r.selection.Announce; announce != nil {
		// The consumer registration is informational. Calls do not depend on it.
		if registration, err := announce(r.reg, r.service); err != nil {
			r.reg.Logger().Warn("cannot register as a consumer", "service", r.service, "error", err)
		} else {
			defer registration.Close()
		}
	}
	view, err := r.waitForFirstView(ctx)
	for err == nil {
		r.updateState(resolverUpdate{view: view})
		view, err = r.watcher.Next(ctx, view)
	}
}

// waitForFirstView waits for a view, and meanwhile periodically sends the balancer the cause of the delay. Each
// update makes the pending calls check their deadlines.
func (r *serviceResolver) waitForFirstView(ctx context.Context) (*registry.View, error) {
	start := time.Now()
	var lookupErr error
	for {
		interval := deadlineMargin / 5
		if lookupErr != nil || r.lastView != nil || time.Since(start) > firstViewTimeout {
			interval = time.Second
		}
		attempt, cancel := context.WithTimeout(ctx, interval)
		view, err := r.watcher.Next(attempt, nil)
		cancel()
		switch {
		case err == nil || ctx.Err() != nil:
			return view, err
		case r.lastView != nil: // The cached view is in use meanwhile.
			if errors.Is(err, registry.ErrClosed) {
				return nil, err
			}
		case !errors.Is(err, context.DeadlineExceeded):
			// Calls fail immediately, but access may still be granted later.
			lookupErr = err
			r.reportNoView(fmt.Errorf("cannot look up service %q: %w", r.service, err), firstViewTimeout)
			if errors.Is(err, registry.ErrClosed) {
				return nil, err
			}
		case lookupErr == nil:
			r.reportNoView(r.resolutionError(), time.Since(start))
		}
	}
}

// reportNoView sends the balancer the target's cached view if getFallbackView returns it, and otherwise cause.
func (r *serviceResolver) reportNoView(cause error, waited time.Duration) {
	if view := r.getFallbackView(waited); view != nil {
		r.reg.Logger().Warn("using the last known instances", "service", r.service, "error", cause)
		r.updateState(resolverUpdate{view: view})
		return
	}
	r.updateState(resolverUpdate{err: cause, waited: waited})
}

func (r *serviceResolver) resolutionError() error {
	status, _ := r.reg.Zoo().Status()
	prefix := fmt.Sprintf("cannot look up service %q: ZooKeeper at %s", r.service, r.reg.Zoo().Ensemble())
	switch {
	case status.State == zoo.Connected:
		return fmt.Errorf("%s has not listed it yet", prefix)
	case status.Err != nil:
		return fmt.Errorf("%s is unreachable: %w", prefix, status.Err)
	default:
		return fmt.Errorf("%s is unreachable: no response yet", prefix)
	}
}

// updateState passes update to the balancer.
func (r *serviceResolver) updateState(update resolverUpdate) {
	if r.usesBuiltinPolicy && update.view == nil {
		if update.waited >= firstViewTimeout {
			r.cc.ReportError(update.err)
		}
		return
	}
	update.service, update.reg, update.accept, update.tag = r.service, r.reg, r.acceptInstance, r.selection.Tag
	update.healthService, update.feed, update.interceptor = r.healthService, &r.feed, r.interceptor
	r.interceptor.setView(update.view)
	isUnchanged := update.view.EqualIgnoringLoad(r.lastView)
	r.lastView = update.view
	var endpoints []resolver.Endpoint
	if update.view != nil {
		isDelivered := r.feed.publish(update.view)
		if isUnchanged || isDelivered && !r.usesBuiltinPolicy {
			return
		}
		endpoints = r.buildEndpoints(update.view)
	}
	state := resolver.State{ServiceConfig: r.config, Attributes: attributes.New(resolverUpdateKey{}, &update), Endpoints: endpoints}
	_ = r.cc.UpdateState(state) // An error only requests re-resolution.
}

// buildEndpoints returns the endpoints for grpc-go's built-in policies, in case a service config selects one.
// Those use only addresses, so instances that need a header, path or tag are omitted.
func (r *serviceResolver) buildEndpoints(view *registry.View) (endpoints []resolver.Endpoint) {
	for i := range view.Instances {
		inst := &view.Instances[i]
		plain := len(inst.Headers) == 0 && inst.Path == "" && (view.Tags == nil || inst.Metadata[view.Tags.Label] == "")
		if plain && inst.Protocol == registry.ProtocolGRPC && view.Settings.AllowsCalls(inst) && r.acceptInstance(inst) {
			endpoints = append(endpoints, resolver.Endpoint{Addresses: []resolver.Address{{Addr: inst.Address}}})
		}
	}
	return endpoints
}

// acceptInstance also accepts unsupported RPC protocols, so that the pool's error can name them if there is no
// other instance.
func (r *serviceResolver) acceptInstance(inst *registry.Instance) bool {
	return inst.Protocol != registry.ProtocolHTTP && inst.Protocol != registry.ProtocolH2C &&
		inst.Matches(r.labels) && (r.selection.Accept == nil || r.selection.Accept(inst))
}
