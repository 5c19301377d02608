package pool_test

import (
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/usherlb/usher/internal/pool"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
)

func TestNewGroupDoesNotLoseAPickerUpdate(t *testing.T) {
	fixture := newFixture(t)
	fixture.manualReady = true
	fixture.Update(newView(0, 0))
	fixture.mu.Lock()
	pickerUpdated := fixture.pickerUpdated
	fixture.mu.Unlock()
	fixture.subchannels[0].endpoint.SetReady()

	// initialConnectWait for the second endpoint expires while the new group is being built.
	delayOnce := sync.OnceFunc(func() { time.Sleep(100 * ms) })
	fixture.NewGroup(func(*registry.Instance) bool {
		delayOnce()
		return false
	})
	fixture.pick(t, pool.PickInfo{})
	select {
	case <-pickerUpdated:
	case <-time.After(testutil.Timeout):
		t.Fatal("no picker update followed the pending picks")
	}
}

func TestCloseDoesNotWaitForUnansweredProbes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := newCluster(t, 2, time.Minute, ms)
		fixture := cluster.newClient()
		cluster.runCall(fixture, time.Minute)
		time.Sleep(time.Minute)
		cluster.roundTrip = time.Hour
		if _, err := fixture.group.Pick(pool.PickInfo{}); !errors.Is(err, pool.ErrPending) {
			t.Fatalf("Pick error = %v, expected it to wait for probes", err)
		}
		start := time.Now()
		fixture.Close()
		if time.Since(start) > 0 {
			t.Errorf("Close took %v", time.Since(start))
		}
	})
}

// runCallsWithDeadline makes one call per interval, each with a deadline of 100 ms. It returns how many went to
// paused servers, and how many to the first server.
func (cluster *simulatedCluster) runCallsWithDeadline(fixture *poolFixture, length, interval time.Duration) (lost, toFirst int) {
	for range length / interval {
		pickResult := fixture.pick(cluster.t, pool.PickInfo{Key: time.Now().String()})
		s := cluster.servers[getIndex(pickResult)]
		duration, result := ms, pool.DoneInfo{HasReport: !s.omitsReports, Report: cluster.buildReport(s)}
		if time.Now().UnixNano() < s.pausedUntil.Load() {
			duration, result = 100*ms, pool.DoneInfo{Outcome: pool.ClientError}
			lost++
		}
		if s == cluster.servers[0] {
			toFirst++
		}
		cluster.tasks.Go(func() {
			time.Sleep(duration + time.Microsecond) // never at the instant of a pick
			pickResult.Done(result)
		})
		time.Sleep(interval)
		synctest.Wait()
	}
	return lost, toFirst
}

func TestPausedServersAreSkippedUnderEveryPolicy(t *testing.T) {
	testutil.SkipIfShort(t)
	label := map[string]string{"zone": "a"}
	for _, policy := range policies {
		for _, scope := range []string{"service", "zone", "share"} {
			for _, paused := range []int{1, 10} {
				for _, omitsReports := range []bool{false, true} {
					t.Run(fmt.Sprintf("%s/%d in the %s/omitsReports=%v", policy, paused, scope, omitsReports), func(t *testing.T) {
						synctest.Test(t, func(t *testing.T) {
							cluster := newCluster(t, paused+2, ms, ms/10)
							fixture := newFixtureInZone(t, map[string]string{"zone": "a"}[scope])
							fixture.openStream = cluster.openStream
							v := newView(make([]int, len(cluster.servers))...)
							for i, s := range cluster.servers {
								s.omitsReports, v.Instances[i].Probe = omitsReports, !omitsReports
								if i < paused {
									v.Instances[i].Metadata = label
								}
							}
							v.Settings = registry.Settings{Policy: policy, HashHeader: "user"}
							if scope == "share" {
								v.Settings.Split = []registry.SplitTarget{{Match: label, Percent: 30}}
							}
							fixture.Update(v)
							cluster.assertSkipped(fixture, cluster.servers[:paused])
						})
					})
				}
			}
		}
	}
}

func (cluster *simulatedCluster) assertSkipped(fixture *poolFixture, paused []*server) {
	const interval = 20 * ms
	cluster.runCallsWithDeadline(fixture, 2*time.Second, interval)
	for _, s := range paused {
		s.pause(30 * time.Second)
	}
	timeout, trials := time.Second, 0
	if paused[0].omitsReports {
		timeout, trials = 10*time.Second, 3*len(paused)
	}
	for lost, remaining := 0, 1000; lost == 0; remaining-- {
		if remaining == 0 {
			cluster.t.Fatal("no call reached a paused server")
		}
		lost, _ = cluster.runCallsWithDeadline(fixture, interval, interval)
	}
	cluster.runCallsWithDeadline(fixture, timeout-interval, interval)
	if lost, _ := cluster.runCallsWithDeadline(fixture, 15*time.Second, interval); lost > trials {
		cluster.t.Errorf("%d of 750 calls went to paused servers", lost)
	}
	cluster.runCallsWithDeadline(fixture, 30*time.Second, interval)
	if _, actual := cluster.runCallsWithDeadline(fixture, 20*time.Second, interval); actual < 100/len(paused) {
		cluster.t.Errorf("the first received %d of 1000 calls after it resumed", actual)
	}
}

func TestHungProbesAloneExcludeNoEndpoint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := newCluster(t, 4, ms, time.Hour)
		fixture := cluster.newClient()
		cluster.runCall(fixture, 2*time.Second)
		shares := fixture.measureShares(t, 1, 2000, serveWithLatencies(ms))
		for i := range shares {
			assertShare(t, shares, i, 0.15, 0.35)
		}
	})
}

func TestLongCallsDoNotSkewASplit(t *testing.T) {
	for _, omitsReports := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			cluster, fixture, v := newCluster(t, 2, ms, ms/10), newFixture(t), newView(0, 0)
			fixture.openStream = cluster.openStream
			v.Instances[0].Probe, v.Instances[0].Metadata = !omitsReports, map[string]string{"canary": "yes"}
			v.Settings.Split = []registry.SplitTarget{{Match: v.Instances[0].Metadata, Percent: 30}}
			fixture.Update(v)
			assertShare(t, fixture.measureShares(t, 8, 1000, serveWithLatencies(3*time.Second, ms)), 0, 0.24, 0.36)
		})
	}
}
