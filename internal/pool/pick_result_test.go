package pool_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/usherlb/usher/internal/pool"
	"github.com/usherlb/usher/stats"
)

func TestShedCallsAvoidAnEndpointBrieflyAndEjectNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixture := newFixture(t)
		fixture.Update(newView(0, 0))
		for range 50 {
			fixture.pick(t, pool.PickInfo{Preferred: fixture.subchannels[0].endpoint}).Done(pool.DoneInfo{Outcome: pool.Shed})
		}
		synctest.Wait()
		status := fixture.EndpointStatuses()[0]
		if status.State != stats.StateReady || status.Failures != 0 || status.ErrorRate != 0 || status.Latency != 0 || status.InFlight != 0 {
			t.Errorf("status after 50 shed calls = %+v", status)
		}
		countPicks := func() (count int) {
			for range 200 {
				result := fixture.pick(t, pool.PickInfo{})
				count += 1 - getIndex(result)
				result.Done(pool.DoneInfo{Outcome: pool.NotSent})
			}
			return count
		}
		if count := countPicks(); count != 0 {
			t.Errorf("the shedding endpoint received %d of 200 calls, expected 0", count)
		}
		time.Sleep(20 * ms)
		if count := countPicks(); count < 70 {
			t.Errorf("20 ms later it received %d of 200 calls, expected about 100", count)
		}
	})
}

func TestProbeEndpointMarksOnlyAPausedServerSuspect(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := newCluster(t, 1, 10*ms, ms/5)
		fixture := cluster.newClient()
		cluster.runCall(fixture, 10*ms)
		for _, pause := range []time.Duration{0, 200 * ms} {
			result := fixture.pick(t, pool.PickInfo{})
			cluster.servers[0].pause(pause)
			delay, ok := result.ProbeEndpoint()
			if !ok || delay > 5*ms || result.IsSuspect() {
				t.Fatalf("ProbeEndpoint = %v, %v; IsSuspect = %v", delay, ok, result.IsSuspect())
			}
			time.Sleep(delay)
			if actual := result.IsSuspect(); actual != (pause > 0) {
				t.Errorf("IsSuspect = %v during a pause of %v", actual, pause)
			}
			result.Done(pool.DoneInfo{})
		}
	})
}
