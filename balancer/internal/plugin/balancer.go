package plugin

import (
	"errors"
	"fmt"
	"sync"

	grpcbalancer "google.golang.org/grpc/balancer"
	"google.golang.org/grpc/balancer/base"
	"google.golang.org/grpc/connectivity"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/proto"

	"github.com/usherlb/usher/internal/pool"
)

type balancerBuilder struct{}

func (balancerBuilder) Name() string { return Name }

func (balancerBuilder) Build(cc grpcbalancer.ClientConn, _ grpcbalancer.BuildOptions) grpcbalancer.Balancer {
	return &usherBalancer{cc: cc}
}

// usherBalancer adapts a pool to gRPC's Balancer interface, whose methods gRPC calls serially.
type usherBalancer struct {
	cc            grpcbalancer.ClientConn
	pool          *pool.Pool // nil until the first view
	group         *pool.EndpointGroup
	untrack       func() // removes the pool from Stats
	unsubscribe   func()
	tag           string       // the default for calls without a tag
	healthRequest []byte       // encoded
	interceptor   *interceptor // nil unless NewClient made the connection
	pendingPicks  pendingPicks
	tasks         sync.WaitGroup // redials and control streams
	updateMu      sync.Mutex     // serializes state updates, so that an older one cannot overwrite a newer one
}

func (b *usherBalancer) UpdateClientConnState(s grpcbalancer.ClientConnState) error {
	update, ok := s.ResolverState.Attributes.Value(resolverUpdateKey{}).(*resolverUpdate)
	switch {
	case !ok:
		b.ResolverError(fmt.Errorf("the %q policy needs a target with an Usher scheme, such as zk://", Name))
		return grpcbalancer.ErrBadResolverState
	case update.view == nil:
		state := connectivity.Connecting
		if update.waited >= firstViewTimeout {
			state = connectivity.TransientFailure
		}
		b.cc.UpdateState(grpcbalancer.State{ConnectivityState: state, Picker: waitingPicker{update}})
	case b.pool == nil: // Later views arrive through update.feed.
		b.interceptor = update.interceptor
		b.healthRequest, _ = proto.Marshal(&healthpb.HealthCheckRequest{Service: update.healthService}) // JSON strings are valid UTF-8.
		b.pool = pool.New(pool.Config{
			Service: update.service, Zone: update.reg.Zone(), Connected: update.reg.Connected, Logger: update.reg.Logger(), FixedPaths: true,
			NamedHealth: update.healthService != "", NewSubchannel: b.newSubchannel, OnPickerUpdate: b.updatePicker,
		})
		b.unsubscribe = update.feed.subscribe(b.pool)
		b.untrack = trackPool(update.service, b.pool)
		b.group, b.tag = b.pool.NewGroup(update.accept), update.tag
		b.pool.Update(update.view)
		b.updatePicker()
	}
	return nil
}

// updatePicker reports the connectivity state to gRPC, which also makes pending calls pick again.
func (b *usherBalancer) updatePicker() {
	b.updateMu.Lock()
	defer b.updateMu.Unlock()
	b.pendingPicks.removeCanceled()
	state := connectivity.Ready
	if err := b.group.Err(); errors.Is(err, pool.ErrPending) {
		state = connectivity.Connecting
	} else if err != nil {
		state = connectivity.TransientFailure
	}
	b.cc.UpdateState(grpcbalancer.State{ConnectivityState: state, Picker: picker{b}})
}

// ResolverError fails calls only before the first view.
func (b *usherBalancer) ResolverError(err error) {
	if b.pool == nil {
		b.cc.UpdateState(grpcbalancer.State{ConnectivityState: connectivity.TransientFailure, Picker: base.NewErrPicker(err)})
	}
}

// UpdateSubConnState is never called, since every SubConn has a listener.
func (*usherBalancer) UpdateSubConnState(grpcbalancer.SubConn, grpcbalancer.SubConnState) {}

// ExitIdle does nothing, because subchannels reconnect automatically.
func (*usherBalancer) ExitIdle() {}

func (b *usherBalancer) Close() {
	if b.pool != nil {
		b.unsubscribe()
		b.untrack()
		b.pool.Close()
	}
	b.tasks.Wait()
}
