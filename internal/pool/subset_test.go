package pool_test

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	protobuf "google.golang.org/protobuf/proto"

	"github.com/usherlb/usher/internal/pool"
	"github.com/usherlb/usher/internal/testutil"
)

func getAddresses(fixture *poolFixture) (all []string) {
	for _, s := range fixture.Stats() {
		all = append(all, s.Address)
	}
	return all
}

func TestSubsetsAreBoundedStableAndSpread(t *testing.T) {
	testutil.SkipIfShort(t)
	const instanceCount, clients = 5000, 500
	v := newView(make([]int, instanceCount)...)
	used := map[string]int{}
	for range clients {
		fixture := newFixture(t)
		fixture.Update(v)
		if fixture.dialCount.Load() != 100 {
			t.Fatalf("dialled %d of %d", fixture.dialCount.Load(), instanceCount)
		}
		for _, address := range getAddresses(fixture) {
			used[address]++
		}
		fixture.Close()
	}
	for address, n := range used {
		if n > 35 { // the mean is 10
			t.Errorf("%s has %d of %d clients", address, n, clients)
		}
	}
	if len(used) < instanceCount-10 {
		t.Errorf("only %d instances have a client", len(used))
	}

	fixture := newFixture(t)
	fixture.Update(v)
	fixture.Update(newView(make([]int, instanceCount+1)...))
	if fixture.dialCount.Load() > 101 {
		t.Errorf("one more instance caused %d dials", fixture.dialCount.Load()-100)
	}
}

func TestSubsetReplacesDownEndpointsAndGrowsUnderLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixture := newFixture(t)
		fixture.Update(newView(make([]int, 1000)...))
		for range 10 {
			fixture.pick(t, pool.PickInfo{}).Endpoint.SetDown(nil)
		}
		time.Sleep(3 * time.Second)
		if n := len(fixture.Stats()); n != 110 {
			t.Errorf("%d endpoints with 10 down", n)
		}
		for range 500 {
			fixture.pick(t, pool.PickInfo{Streamed: true})
		}
		time.Sleep(3 * time.Second)
		if n := len(fixture.Stats()); n != 210 {
			t.Errorf("%d endpoints under 500 calls", n)
		}
	})
}

// fakeHealthWatch is a health watch that returns one status.
type fakeHealthWatch struct {
	status  healthpb.HealthCheckResponse_ServingStatus
	handler pool.StreamHandler
}

func (v fakeHealthWatch) Close() {}

func (v fakeHealthWatch) Send(bool) {
	encoded, _ := protobuf.Marshal(&healthpb.HealthCheckResponse{Status: v.status})
	go v.handler.OnMessage(encoded)
}

// failureModes each make the subchannels of a fixture fail for which isFailing returns true.
var failureModes = map[string]func(fixture *poolFixture, isFailing func(*fakeSubchannel) bool){
	"down": func(fixture *poolFixture, isFailing func(*fakeSubchannel) bool) {
		fixture.onDial = func(subchannel *fakeSubchannel) {
			if isFailing(subchannel) {
				subchannel.endpoint.SetDown(errors.New("refused"))
			} else {
				subchannel.endpoint.SetReady()
			}
		}
	},
	"never connected": func(fixture *poolFixture, isFailing func(*fakeSubchannel) bool) {
		fixture.onDial = func(subchannel *fakeSubchannel) {
			if !isFailing(subchannel) {
				subchannel.endpoint.SetReady()
			}
		}
	},
	"not serving": func(fixture *poolFixture, isFailing func(*fakeSubchannel) bool) {
		fixture.openStream = func(subchannel *fakeSubchannel, _ string, handler pool.StreamHandler) pool.Stream {
			if isFailing(subchannel) {
				return fakeHealthWatch{healthpb.HealthCheckResponse_NOT_SERVING, handler}
			}
			return fakeHealthWatch{healthpb.HealthCheckResponse_SERVING, handler}
		}
	},
}

func (fixture *poolFixture) assertMaxSubchannels(t *testing.T, limit int64) {
	t.Helper()
	synctest.Wait()
	if open := fixture.dialCount.Load() - fixture.closeCount.Load(); open > limit {
		t.Fatalf("%d subchannels are open, expected at most %d", open, limit)
	}
}

func TestSubsetFindsTheLastHealthyInstanceAndKeepsIt(t *testing.T) {
	testutil.SkipIfShort(t)
	const size = 600
	for name, fail := range failureModes {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				fixture := newFixture(t)
				var healthy *fakeSubchannel
				tried := map[int]bool{}
				fail(fixture, func(subchannel *fakeSubchannel) bool {
					if !tried[subchannel.index] && len(tried) == size-1 {
						healthy = subchannel
					}
					tried[subchannel.index] = true
					return subchannel != healthy
				})
				fixture.Update(newView(make([]int, size)...))
				for range 60 {
					pickResult := fixture.pick(t, pool.PickInfo{})
					pickResult.Done(pool.DoneInfo{})
					if pickResult.Endpoint != healthy.endpoint {
						t.Fatalf("picked %s", pickResult.Endpoint.Address())
					}
					time.Sleep(500 * ms)
					fixture.assertMaxSubchannels(t, 200)
				}
			})
		})
	}
}

func TestSubsetKeepsSearchingWhileAllInstancesAreDown(t *testing.T) {
	for _, size := range []int{150, 210, 600} {
		synctest.Test(t, func(t *testing.T) {
			fixture := newFixture(t)
			recoverAt := time.Now().Add(10 * time.Second)
			failureModes["down"](fixture, func(*fakeSubchannel) bool { return time.Now().Before(recoverAt) })
			fixture.Update(newView(make([]int, size)...))
			time.Sleep(9500 * ms)
			fixture.assertMaxSubchannels(t, 200)
			assertPickError(t, fixture.group, "refused")
			if dials := int(fixture.dialCount.Load()); size <= 200 && dials != size || dials > size+1000 {
				t.Errorf("%d dials to %d instances", dials, size)
			}
			time.Sleep(3 * time.Second)
			if size > 200 {
				fixture.pick(t, pool.PickInfo{})
			}
		})
	}
}

func TestSubsetReplacesUnresponsiveEndpointsUntilTheyRecover(t *testing.T) {
	testutil.SkipIfShort(t)
	for name, c := range map[string]struct {
		mute   bool
		within time.Duration
		trials int
	}{"with probes": {false, 2 * time.Second, 0}, "without": {true, 30 * time.Second, 200}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cluster := newCluster(t, 400, ms, ms/10)
				for _, s := range cluster.servers {
					s.omitsReports = c.mute
				}
				fixture := cluster.newClient()
				first := getAddresses(fixture)
				for _, subchannel := range fixture.subchannels {
					if subchannel != nil {
						cluster.servers[subchannel.index].pause(time.Minute)
					}
				}
				cluster.runCallsWithDeadline(fixture, c.within, 10*ms)
				if lost, _ := cluster.runCallsWithDeadline(fixture, 20*time.Second, 10*ms); lost > c.trials {
					t.Errorf("%d of 2000 calls went to paused servers", lost)
				}
				fixture.assertMaxSubchannels(t, 200)
				cluster.runCallsWithDeadline(fixture, 2*time.Minute, 10*ms)
				if now := getAddresses(fixture); !slices.Equal(now, first) {
					t.Errorf("%d endpoints after the servers resumed, not the first %d", len(now), len(first))
				}
			})
		})
	}
}
