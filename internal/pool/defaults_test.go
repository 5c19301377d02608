package pool_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/usherlb/usher/internal/pool"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
)

func TestZeroShareGetsNoCalls(t *testing.T) {
	for name, split := range map[string][]registry.SplitTarget{
		"stated":    {{Match: map[string]string{"version": "v2"}, Percent: 0}},
		"remainder": {{Match: map[string]string{"version": "v1"}, Percent: 100}},
	} {
		t.Run(name, func(t *testing.T) {
			runForEachPolicy(t, func(t *testing.T, fixture *poolFixture, update func(*registry.View)) {
				updateDrained := func(drained ...string) {
					v := newView(0, 0)
					v.Instances[0].Metadata = map[string]string{"version": "v1"}
					v.Instances[1].Metadata = map[string]string{"version": "v2"}
					v.Settings = registry.Settings{Split: split, Drained: drained}
					update(v)
				}
				updateDrained()
				if pickResult := fixture.pick(t, pool.PickInfo{Excluded: fixture.subchannels[0].endpoint}); getIndex(pickResult) != 0 {
					t.Error("a retry went to the 0% share")
				}
				fixture.subchannels[0].endpoint.SetDown(errors.New("refused"))
				assertPickError(t, fixture.group, "refused")
				updateDrained("s0000:1")
				assertPickError(t, fixture.group, "0%")
			})
		})
	}
}

func TestHashKeepsAKeyOnOneEndpointAtAnyLoad(t *testing.T) {
	fixture, v := newFixture(t), newView(0, 0, 0)
	v.Settings = registry.Settings{Policy: registry.PolicyHash, HashCookie: "sid"}
	fixture.Update(v)
	expected := fixture.pick(t, pool.PickInfo{Key: "sid=1"}).Endpoint
	for i := range 1000 {
		if result := fixture.pick(t, pool.PickInfo{Key: "sid=1"}); result.Endpoint != expected {
			t.Fatalf("the key moved with %d calls in flight", i+1)
		}
	}
}

func TestEndpointThatReconnectedBeforeItExpiredIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixture := newFixture(t)
		fixture.Update(newView(0))
		fixture.subchannels[0].endpoint.SetConnecting()
		fixture.subchannels[0].endpoint.SetReady()
		time.Sleep(10 * time.Second)
		fixture.Update(newView())
		assertPickError(t, fixture.group, "is registered")
	})
}

// checkedSubchannel has no connection, so only Check detects that its server has exited.
type checkedSubchannel struct {
	endpoint  *pool.Endpoint
	hasExited *atomic.Bool
}

func (checkedSubchannel) Open(string, pool.StreamHandler) pool.Stream { return nil }
func (checkedSubchannel) Close()                                      {}

func (subchannel checkedSubchannel) Check() {
	if subchannel.hasExited.Load() {
		go subchannel.endpoint.SetDown(errors.New("refused"))
	}
}

func newCheckedPool(t *testing.T, config pool.Config, hasExited *atomic.Bool) *pool.Pool {
	config.Service = "orders"
	config.NewSubchannel = func(ep *pool.Endpoint) pool.Subchannel {
		ep.SetReady()
		return checkedSubchannel{ep, hasExited}
	}
	p := pool.New(config)
	t.Cleanup(p.Close)
	return p
}

func TestExpiredEndpointIsCheckedWithoutTraffic(t *testing.T) {
	for _, hasGroup := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			var hasExited atomic.Bool
			p := newCheckedPool(t, pool.Config{Logger: slog.New(slog.DiscardHandler)}, &hasExited)
			if hasGroup {
				p.NewGroup(acceptAll)
			}
			p.Update(newView(0))
			p.Update(newView())
			time.Sleep(5 * time.Second)
			if explanations := p.EndpointStatuses(); len(explanations) != 1 {
				t.Fatalf("hasGroup=%v: while its server runs, EndpointStatuses = %+v", hasGroup, explanations)
			}
			hasExited.Store(true)
			time.Sleep(2 * time.Second)
			if explanations := p.EndpointStatuses(); len(explanations) != 0 {
				t.Errorf("hasGroup=%v: after its server exited, EndpointStatuses = %+v", hasGroup, explanations)
			}
		})
	}
}

// blockedHandler blocks in Handle until unblock is closed.
type blockedHandler struct {
	slog.Handler
	unblock chan struct{}
}

func (blockedHandler) Enabled(context.Context, slog.Level) bool { return true }

func (h blockedHandler) Handle(context.Context, slog.Record) error {
	<-h.unblock
	return nil
}

func TestEventsAreReportedWhileTheLogIsBlocked(t *testing.T) {
	testutil.SkipIfShort(t)
	handler := blockedHandler{slog.DiscardHandler, make(chan struct{})}
	defer close(handler.unblock)
	events := make(chan pool.Event, 16)
	p := newCheckedPool(t, pool.Config{Logger: slog.New(handler), OnEvent: func(e pool.Event) { events <- e }}, new(atomic.Bool))
	group := p.NewGroup(acceptAll)
	v := newView(0, 0)
	v.Settings.Policy = registry.PolicyRoundRobin
	p.Update(v)
	var failing *pool.Endpoint
	for range 10 {
		pickResult, _ := group.Pick(pool.PickInfo{})
		result := pool.DoneInfo{}
		if pickResult.Endpoint.Address() == "s0000:1" {
			failing, result.Outcome = pickResult.Endpoint, pool.Failed
		}
		pickResult.Done(result)
	}
	for _, expected := range []pool.EventKind{pool.EventEjected, pool.EventRestored, pool.EventDown} {
		if expected == pool.EventDown {
			go failing.SetDown(errors.New("refused"))
		}
		select {
		case event := <-events:
			if event.Kind != expected || event.Address != "s0000:1" {
				t.Fatalf("event = %+v, expected %s", event, expected)
			}
		case <-time.After(testutil.Timeout):
			t.Fatalf("no %s event", expected)
		}
	}
}

func TestRemovedEndpointShowsItsCallsUntilTheyEnd(t *testing.T) {
	drained := newView(0)
	drained.Settings.Drained = []string{"s0000:1"}
	for state, next := range map[string]*registry.View{"drained": drained, "draining": {Left: []string{"s0000:1"}}} {
		synctest.Test(t, func(t *testing.T) {
			fixture := newFixture(t)
			fixture.Update(newView(0))
			pickResult := fixture.pick(t, pool.PickInfo{Streamed: true})
			fixture.Update(next)
			time.Sleep(time.Minute)
			if result := fixture.Stats(); len(result) != 1 || result[0].InFlight != 1 {
				t.Errorf("%s: Stats = %+v", state, result)
			}
			if all := fixture.EndpointStatuses(); len(all) != 1 || all[0].InFlight != 1 || all[0].State != state {
				t.Errorf("%s: EndpointStatuses = %+v", state, all)
			}
			pickResult.Done(pool.DoneInfo{Streamed: true})
			if result := fixture.Stats(); len(result) != 0 {
				t.Errorf("%s: after the call, Stats = %+v", state, result)
			}
		})
	}
}

func TestStatusHasMeasuredLatencyAndNamesTheWeight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixture := newFixture(t)
		fixture.Update(newWeightedView(100, 1000))
		durations := []time.Duration{100 * ms, 200 * ms}
		fixture.measureShares(t, 8, 1000, func(i int) (time.Duration, pool.DoneInfo) { return durations[i], pool.DoneInfo{} })
		for i, e := range fixture.EndpointStatuses() {
			if !slices.Equal([]time.Duration{e.Latency, e.LatencyP50, e.LatencyP99}, slices.Repeat(durations[i:i+1], 3)) {
				t.Errorf("stats = %+v, expected every latency to be %v", e.Endpoint, durations[i])
			}
			if !strings.Contains(e.Reason, "its weight of 100") || strings.Contains(e.Reason, "fewer calls") {
				t.Errorf("reason = %q", e.Reason)
			}
		}
	})
}

func TestHashKeyWaitsBrieflyForItsEndpointToReconnect(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixture, v := newFixture(t), newView(0, 0)
		v.Settings = registry.Settings{Policy: registry.PolicyHash, HashCookie: "sid"}
		fixture.Update(v)
		call := pool.PickInfo{Key: "sid=1"}
		expected := fixture.pick(t, call).Endpoint
		expected.SetConnecting()
		if result := fixture.pick(t, pool.PickInfo{}); result.Endpoint == expected {
			t.Error("a call without a key went to the connecting endpoint")
		}
		time.AfterFunc(50*ms, expected.SetReady)
		if result := fixture.pick(t, call); result.Endpoint != expected {
			t.Error("the key moved during a reconnect of 50ms")
		}
		time.Sleep(time.Second)
		expected.SetConnecting()
		if result := fixture.pick(t, call); result.Endpoint == expected {
			t.Error("the key stayed on an endpoint that does not reconnect")
		}
	})
}
