package pool_test

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/usherlb/usher/internal/pool"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/stats"
)

var policies = []string{
	registry.PolicyLeastLoaded, registry.PolicyRoundRobin, registry.PolicyRandom, registry.PolicyLeastConnections, registry.PolicyHash,
}

// runForEachPolicy runs f in fake time, once per policy. The update function applies a view with that policy.
func runForEachPolicy(t *testing.T, f func(t *testing.T, fixture *poolFixture, update func(*registry.View))) {
	for _, policy := range policies {
		t.Run(policy, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				fixture := newFixture(t)
				f(t, fixture, func(v *registry.View) {
					v.Settings.Policy, v.Settings.HashHeader = policy, "user"
					fixture.Update(v)
				})
			})
		})
	}
}

func TestEveryPolicyFollowsWeightsAndSettings(t *testing.T) {
	testutil.SkipIfShort(t)
	runForEachPolicy(t, func(t *testing.T, fixture *poolFixture, update func(*registry.View)) {
		update(newWeightedView(100, 300, 0, 100))
		shares := fixture.measureShares(t, 1, 4000, serveWithLatencies(ms))
		assertShare(t, shares, 1, 0.55, 0.65)
		assertShare(t, shares, 2, 0, 0)

		v := newWeightedView(100, 300, 0, 100)
		v.Settings = registry.Settings{Drained: []string{"s0001:1"}, Weights: map[string]int{"s0003:1": 900}}
		update(v)
		shares = fixture.measureShares(t, 1, 4000, serveWithLatencies(ms))
		assertShare(t, shares, 1, 0, 0)
		assertShare(t, shares, 3, 0.86, 0.94)
	})
}

func TestEveryPolicyEjectsAndRestoresAFailingServer(t *testing.T) {
	testutil.SkipIfShort(t)
	runForEachPolicy(t, func(t *testing.T, fixture *poolFixture, update func(*registry.View)) {
		update(newView(0, 0, 0, 0, 0))
		ending := func(outcome pool.Outcome, failing ...int) serveFunc {
			return func(i int) (time.Duration, pool.DoneInfo) {
				if slices.Contains(failing, i) {
					return ms / 10, pool.DoneInfo{Outcome: outcome}
				}
				return ms, pool.DoneInfo{}
			}
		}
		assertShare(t, fixture.measureShares(t, 4, 4000, ending(pool.ClientError, 0)), 0, 0.15, 1)
		assertShare(t, fixture.measureShares(t, 4, 20000, ending(pool.Failed, 0)), 0, 0, 0.01)
		time.Sleep(10 * time.Second)
		assertShare(t, fixture.measureShares(t, 4, 4000, ending(pool.Failed)), 0, 0.15, 0.25)

		// When all endpoints fail, calls are still sent, and soon to all of them again.
		fixture.measureShares(t, 4, 100000, ending(pool.Failed, 0, 1, 2, 3, 4))
		if !slices.ContainsFunc(fixture.Stats(), func(s stats.Endpoint) bool { return s.State == stats.StateReady }) {
			t.Errorf("all are ejected: %v", fixture.Stats())
		}
	})
}

func TestErrorsOnAllEndpointsCauseNoLastingEjection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixture := newFixture(t)
		v := newView(0, 0, 0, 0)
		v.Settings.Policy = registry.PolicyRoundRobin
		fixture.Update(v)
		failing := func(int) (time.Duration, pool.DoneInfo) { return ms, pool.DoneInfo{Outcome: pool.Failed} }
		fixture.measureShares(t, 1, 20000, failing)
		shares := fixture.measureShares(t, 1, 4000, failing)
		for i := range shares {
			assertShare(t, shares, i, 0.2, 0.3)
		}
	})
}

func TestEveryPolicyWarmsUpANewServer(t *testing.T) {
	runForEachPolicy(t, func(t *testing.T, fixture *poolFixture, update func(*registry.View)) {
		update(newView(0, 0))
		time.Sleep(time.Minute)
		update(newView(0, 0, 0))
		assertShare(t, fixture.measureShares(t, 1, 2000, serveWithLatencies(ms)), 2, 0.04, 0.16)
		time.Sleep(10 * time.Second)
		assertShare(t, fixture.measureShares(t, 1, 2000, serveWithLatencies(ms)), 2, 0.28, 0.39)
	})
}

func TestEveryPolicySplitsTraffic(t *testing.T) {
	runForEachPolicy(t, func(t *testing.T, fixture *poolFixture, update func(*registry.View)) {
		canary := func() *registry.View {
			v := newView(0, 0, 0)
			v.Instances[2].Metadata = map[string]string{"version": "v2"}
			v.Settings.Split = []registry.SplitTarget{{Match: map[string]string{"version": "v2"}, Percent: 10}}
			return v
		}
		update(canary())
		assertShare(t, fixture.measureShares(t, 8, 5000, serveWithLatencies(ms)), 2, 0.08, 0.12)

		v := canary()
		v.Settings.Drained = []string{"s0000:1", "s0001:1"}
		update(v)
		assertShare(t, fixture.measureShares(t, 8, 100, serveWithLatencies(ms)), 2, 1, 1)
	})
}

func TestRoundRobinPicksInOrder(t *testing.T) {
	fixture := newFixture(t)
	v := newView(0, 500, 0)
	v.Settings.Policy = registry.PolicyRoundRobin
	fixture.Update(v)
	last := getIndex(fixture.pick(t, pool.PickInfo{}))
	for range 30 {
		next := getIndex(fixture.pick(t, pool.PickInfo{}))
		if next != (last+1)%3 {
			t.Fatalf("%d came after %d", next, last)
		}
		last = next
	}
}

func TestLeastConnectionsBiasesByConnectionCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixture := newFixture(t)
		instant := func(int) (time.Duration, pool.DoneInfo) { return 0, pool.DoneInfo{} }
		with := func(connections ...int) []float64 {
			v := newView(0, 0, 0)
			v.Settings.Policy = registry.PolicyLeastConnections
			for i := range connections {
				v.Instances[i].Connections = &connections[i]
			}
			fixture.Update(v)
			return fixture.measureShares(t, 1, 5000, instant)
		}
		assertShare(t, with(300, 0, 300), 1, 0.95, 1)
		assertShare(t, with(100, 90, 100), 1, 0.3, 0.4)
	})
}

func TestHashIsConsistentAndBounded(t *testing.T) {
	hashed := func(size int) *registry.View {
		v := newView(make([]int, size)...)
		v.Settings = registry.Settings{Policy: registry.PolicyHash, HashCookie: "sid", HashLoadFactor: 1.25}
		return v
	}
	assignments := func(fixture *poolFixture) (assignments []int) {
		for key := range 3000 {
			pickResult := fixture.pick(t, pool.PickInfo{Key: fmt.Sprintf("xsid=%p; sid=%d", fixture, key)})
			pickResult.Done(pool.DoneInfo{})
			assignments = append(assignments, getIndex(pickResult))
		}
		return assignments
	}
	fixture, other := newFixture(t), newFixture(t)
	fixture.Update(hashed(10))
	other.Update(hashed(11))
	if actual := fixture.group.KeyHeader(); actual != "cookie" {
		t.Fatalf("KeyHeader = %q", actual)
	}
	moved, before := 0, assignments(fixture)
	for key, assigned := range assignments(other) {
		if assigned != before[key] {
			moved++
			if assigned != 10 {
				t.Fatalf("key %d moved between two old endpoints", key)
			}
		}
	}
	if moved < 200 || moved > 350 {
		t.Errorf("%d of 3000 keys moved to the eleventh endpoint", moved)
	}

	for range 1000 {
		fixture.pick(t, pool.PickInfo{Key: "sid=hot"})
	}
	for _, s := range fixture.Stats() {
		if s.InFlight > 130 {
			t.Errorf("one key put %d of 1000 calls on %s", s.InFlight, s.Address)
		}
	}
}

func TestLocalZoneIsPreferredUntilOverloadedOrDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixture := newFixtureInZone(t, "a")
		v := newView(0, 0, 0)
		for i, zone := range []string{"a", "b", "b"} {
			v.Instances[i].Metadata = map[string]string{"zone": zone}
		}
		fixture.Update(v)
		assertShare(t, fixture.measureShares(t, 4, 1000, serveWithLatencies(ms)), 0, 1, 1)
		assertShare(t, fixture.measureShares(t, 100, 10000, serveWithLatencies(ms)), 0, 0.45, 0.6)
		fixture.subchannels[0].endpoint.SetDown(nil)
		assertShare(t, fixture.measureShares(t, 4, 100, serveWithLatencies(ms)), 0, 0, 0)
	})
}
