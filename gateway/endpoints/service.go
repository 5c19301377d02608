package endpoints

import (
	"context"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/usherlb/usher/gateway/internal/cluster"
	"github.com/usherlb/usher/gateway/internal/netio"
	"github.com/usherlb/usher/internal/pool"
	"github.com/usherlb/usher/registry"
)

const (
	// provisionalPollInterval is how often the pool is read while an endpoint is connecting.
	provisionalPollInterval = 10 * time.Millisecond
	// firstAssignmentTimeout bounds the wait for all endpoints to connect and resolve. Without that wait,
	// a restart would send every client to the endpoint that connected first.
	firstAssignmentTimeout = time.Second
)

// service monitors the endpoints of one service, and publishes its assignments.
type service struct {
	source     *Source
	name       string
	cluster    *cluster.Cluster
	hosts      *hostResolver
	absentView *registry.View
	cancel     context.CancelFunc
	changed    chan struct{} // signalled when the assignment may differ
	ready      chan struct{} // closed when the first assignment has been published
	assignment atomic.Pointer[Assignment]

	// Source.mu guards these fields.
	view           *registry.View // the last one applied; nil if the pool needs it again
	referenceCount int
	releasedAt     time.Duration

	mu            sync.Mutex // held during callbacks
	subscriptions map[*Subscription]bool
}

// startService returns a service that runs until its cancel is called or the source closes. s.mu is held.
func (s *Source) startService(name string) *service {
	ctx, cancel := context.WithCancel(s.ctx)
	monitored := &service{
		source: s, name: name, absentView: &registry.View{Service: name}, cancel: cancel,
		changed: make(chan struct{}, 1), ready: make(chan struct{}), subscriptions: map[*Subscription]bool{},
	}
	monitored.hosts = newHostResolver(s.logger, func() { s.invalidateView(monitored) })
	monitored.cluster = cluster.New(cluster.Config{
		Name: name, ConnManager: s.connManager, IsRegistryConnected: s.reg.Connected, Logger: s.logger,
		OnEvent: func(pool.Event) { netio.Signal(monitored.changed) },
	})
	monitor := monitored.cluster.Pool().NewMonitor()
	s.goroutines.Go(func() { monitored.hosts.run(ctx) })
	s.goroutines.Go(func() { monitored.run(ctx, monitor) })
	return monitored
}

// hasEndpoints accepts a nil receiver.
func (s *service) hasEndpoints() bool {
	if s == nil {
		return false
	}
	assignment := s.assignment.Load()
	return assignment != nil && len(assignment.Targets) > 0
}

func (s *service) run(ctx context.Context, monitor *pool.Monitor) {
	defer s.cluster.Close()
	checkTicks := time.Tick(pool.MonitorInterval)
	var poll <-chan time.Time
	var firstViewAt time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-checkTicks:
			monitor.CheckEndpoints()
		case <-s.changed:
		case <-poll:
		}
		listing := monitor.ListInstances()
		if listing.View == nil {
			continue
		}
		if firstViewAt.IsZero() {
			firstViewAt = time.Now()
		}
		poll = nil
		if listing.IsProvisional {
			poll = time.After(provisionalPollInterval)
		}
		addresses, isResolving := s.hosts.resolveAddresses(listing)
		assignment := buildAssignment(listing, addresses)
		isStarting := s.assignment.Load() == nil && time.Since(firstViewAt) < firstAssignmentTimeout
		isPremature := isStarting && (listing.IsProvisional || isResolving) || isResolving && len(assignment.Targets) == 0
		if !isPremature {
			s.publish(assignment)
		}
	}
}

// buildAssignment omits the instances that have no entry in addresses.
func buildAssignment(listing pool.Listing, addresses map[string]netip.AddrPort) *Assignment {
	settings := listing.View.Settings
	targets := make([]Target, len(settings.Split)+1)
	seen := map[netip.AddrPort]bool{}
	for _, inst := range listing.Instances {
		address, isResolved := addresses[inst.Address]
		if !isResolved || seen[address] || !settings.AllowsCalls(inst) {
			continue
		}
		seen[address] = true
		index, percent := settings.SplitTargetIndex(inst)
		endpoint := Endpoint{Address: address, Protocol: inst.Protocol, Zone: inst.Metadata["zone"], Weight: settings.WeightOf(inst)}
		targets[index] = Target{Index: index, Percent: percent, Endpoints: append(targets[index].Endpoints, endpoint)}
	}
	targets = slices.DeleteFunc(targets, func(target Target) bool { return len(target.Endpoints) == 0 })
	for _, target := range targets {
		slices.SortFunc(target.Endpoints, func(a, b Endpoint) int { return a.Address.Compare(b.Address) })
	}
	exists := listing.View.Created != 0 || len(listing.View.Instances) > 0 || len(targets) > 0
	return &Assignment{Targets: targets, Settings: settings, Exists: exists}
}

// publish passes assignment to the subscriptions, unless it equals the last one.
func (s *service) publish(assignment *Assignment) {
	previous := s.assignment.Load()
	if reflect.DeepEqual(assignment, previous) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.assignment.Store(assignment)
	for subscription := range s.subscriptions {
		subscription.onChange(assignment)
	}
	if previous == nil {
		close(s.ready)
	}
}

func (s *service) addSubscription(subscription *Subscription) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.subscriptions[subscription] = true
	if assignment := s.assignment.Load(); assignment != nil {
		subscription.onChange(assignment)
	}
}

// Subscription is one subscriber's interest in a service.
type Subscription struct {
	service  *service
	onChange func(*Assignment)
}

// WaitUntilReady waits until the callback has received the first assignment. It fails only if ctx ends first.
func (s *Subscription) WaitUntilReady(ctx context.Context) error {
	select {
	case <-s.service.ready:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Assignment returns the latest assignment, or nil before the first.
func (s *Subscription) Assignment() *Assignment { return s.service.assignment.Load() }

// Close waits for a running callback, and prevents further ones. A second call has no effect.
func (s *Subscription) Close() {
	s.service.mu.Lock()
	wasOpen := s.service.subscriptions[s]
	delete(s.service.subscriptions, s)
	s.service.mu.Unlock()
	if wasOpen {
		s.service.source.releaseService(s.service)
	}
}
