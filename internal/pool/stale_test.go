package pool_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/usherlb/usher/registry"
)

func TestStaleEndpointsServeOnlyAsAMajority(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixture := newFixture(t)
		fixture.Update(newView(0, 0, 0, 0))
		fixture.Update(newView(0, 0))
		assertShare(t, fixture.measureShares(t, 1, 200, serveWithLatencies(ms)), 3, 0, 0)
		fixture.Update(newView(0))
		assertShare(t, fixture.measureShares(t, 1, 1000, serveWithLatencies(ms)), 3, 0.15, 0.35)
		fixture.Update(newView())
		assertShare(t, fixture.measureShares(t, 1, 1000, serveWithLatencies(ms)), 0, 0.15, 0.35)
		fixture.Update(newView(0, 0, 0, 0))
		if fixture.dialCount.Load() != 4 || fixture.closeCount.Load() != 0 {
			t.Errorf("%d dials and %d closes, expected 4 and 0", fixture.dialCount.Load(), fixture.closeCount.Load())
		}
	})
}

func TestStaleEndpointsOutlastARegistryOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixture := newFixture(t)
		fixture.Update(newView(0))
		fixture.Update(newView())
		fixture.registryDown.Store(true)
		time.Sleep(time.Hour)
		fixture.registryDown.Store(false)
		time.Sleep(20 * time.Second)
		assertShare(t, fixture.measureShares(t, 1, 10, serveWithLatencies(ms)), 0, 1, 1)
		time.Sleep(20 * time.Second)
		assertPickError(t, fixture.group, "is registered")
	})
}

func TestStaleEndpointsAreRemoved(t *testing.T) {
	for name, end := range map[string]func(*poolFixture){
		"after a minute":         func(*poolFixture) { time.Sleep(62 * time.Second) },
		"on a deliberate exit":   func(fixture *poolFixture) { fixture.Update(&registry.View{Left: []string{"s0000:1"}}) },
		"on a broken connection": func(fixture *poolFixture) { fixture.subchannels[0].endpoint.SetConnecting() },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				fixture := newFixture(t)
				fixture.Update(newView(0))
				fixture.Update(newView())
				assertShare(t, fixture.measureShares(t, 1, 10, serveWithLatencies(ms)), 0, 1, 1)
				end(fixture)
				synctest.Wait()
				assertPickError(t, fixture.group, "is registered")
				if fixture.closeCount.Load() != 1 {
					t.Error("the subchannel is still open")
				}
			})
		})
	}
}
