package pool_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/usherlb/usher/internal/pool"
	"github.com/usherlb/usher/registry"
)

var canceledCall = pool.DoneInfo{Outcome: pool.Canceled}

// newRoundRobinPair returns two servers and a round-robin client that has measured the first server's latency.
func newRoundRobinPair(t *testing.T, latency time.Duration, probes bool) (*simulatedCluster, *poolFixture) {
	cluster, fixture, v := newCluster(t, 2, latency, ms/10), newFixture(t), newView(0, 0)
	fixture.openStream, v.Instances[0].Probe, v.Settings.Policy = cluster.openStream, probes, registry.PolicyRoundRobin
	fixture.Update(v)
	for range 3 {
		fixture.callFirst(t, latency, pool.DoneInfo{})
	}
	return cluster, fixture
}

// pickFirst returns false if the first server is skipped.
func (fixture *poolFixture) pickFirst(t *testing.T, c pool.PickInfo) (pool.PickResult, bool) {
	synctest.Wait()
	for range 2 {
		pickResult := fixture.pick(t, c)
		if getIndex(pickResult) == 0 {
			return pickResult, true
		}
		pickResult.Done(pool.DoneInfo{Outcome: pool.NotSent})
	}
	return pool.PickResult{}, false
}

func (fixture *poolFixture) startOnFirst(t *testing.T, c pool.PickInfo) pool.PickResult {
	t.Helper()
	pickResult, ok := fixture.pickFirst(t, c)
	if !ok {
		t.Fatal("the first server is skipped")
	}
	return pickResult
}

func (fixture *poolFixture) callFirst(t *testing.T, length time.Duration, result pool.DoneInfo) {
	t.Helper()
	pickResult := fixture.startOnFirst(t, pool.PickInfo{})
	time.Sleep(length)
	pickResult.Done(result)
}

func TestEarlyCancellationsDoNotMarkUnresponsive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, fixture := newRoundRobinPair(t, 3*time.Second, false)
		for range 10 {
			fixture.callFirst(t, 310*ms, canceledCall)
		}
	})
}

func TestCancelledDownloadsDuringLongCallDoNotMarkUnresponsive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, fixture := newRoundRobinPair(t, ms, false)
		downloads := []pool.PickResult{fixture.startOnFirst(t, pool.PickInfo{}), fixture.startOnFirst(t, pool.PickInfo{})}
		time.Sleep(ms)
		for _, d := range downloads {
			d.OnResponseHeaders()
		}
		fixture.startOnFirst(t, pool.PickInfo{})
		time.Sleep(time.Second)
		for _, d := range downloads {
			d.Done(canceledCall)
		}
		time.Sleep(time.Second)
		fixture.startOnFirst(t, pool.PickInfo{})
	})
}

func TestCancelledStreamsDoNotMarkResponsive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster, fixture := newRoundRobinPair(t, ms, true)
		fixture.callFirst(t, time.Second, pool.DoneInfo{}) // triggers a probe
		stream := fixture.startOnFirst(t, pool.PickInfo{Streamed: true})
		time.Sleep(time.Second)
		cluster.servers[0].pause(time.Minute)
		fixture.callFirst(t, 2*time.Second, canceledCall)
		stream.Done(pool.DoneInfo{Outcome: pool.Canceled, Streamed: true})
		time.Sleep(time.Second)
		if _, ok := fixture.pickFirst(t, pool.PickInfo{}); ok {
			t.Error("the unresponsive server received a call")
		}
	})
}

func TestClientPauseDoesNotMarkUnresponsive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster, fixture := newRoundRobinPair(t, ms, true)
		fixture.callFirst(t, time.Second, pool.DoneInfo{}) // triggers a probe
		time.Sleep(time.Second)
		cluster.servers[0].pause(time.Minute) // To the client this is equivalent to an unread response.
		fixture.startOnFirst(t, pool.PickInfo{})
		time.Sleep(150 * ms)
		synctest.Wait()
		fixture.Pause(5 * time.Second)
		time.Sleep(200 * ms)
		fixture.startOnFirst(t, pool.PickInfo{})

		time.Sleep(time.Second)
		if _, ok := fixture.pickFirst(t, pool.PickInfo{}); ok {
			t.Error("a server that stays unresponsive after the pause received a call")
		}
	})
}

func TestStreamsDoNotPostponeHalfOpenTrial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, fixture := newRoundRobinPair(t, ms, false)
		var streams []pool.PickResult
		for range 20 {
			streams = append(streams, fixture.startOnFirst(t, pool.PickInfo{Streamed: true}))
		}
		time.Sleep(time.Second)
		fixture.callFirst(t, 200*ms, canceledCall)
		fixture.callFirst(t, 200*ms, canceledCall)
		cancelled := pool.DoneInfo{Outcome: pool.Canceled, Streamed: true, BytesReceived: true}
		for _, stream := range streams {
			time.Sleep(time.Second)
			stream.Done(cancelled)
		}
		time.Sleep(time.Second)
		trial := fixture.startOnFirst(t, pool.PickInfo{Streamed: true})
		time.Sleep(time.Second)
		if _, ok := fixture.pickFirst(t, pool.PickInfo{}); ok {
			t.Error("streams from before the pause marked the server responsive")
		}
		trial.Done(cancelled)
		time.Sleep(time.Second)
		fixture.startOnFirst(t, pool.PickInfo{})
	})
}
