package pool_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sort"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/usherlb/usher/internal/pool"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/loadreport"
)

const ms = time.Millisecond

// serveFunc returns the duration and the result of a call to the server at index.
type serveFunc func(index int) (time.Duration, pool.DoneInfo)

// serveWithLatencies simulates servers without load reports, with log-normal durations around latencies.
func serveWithLatencies(latencies ...time.Duration) serveFunc {
	random := rand.New(rand.NewPCG(1, 2))
	return func(i int) (time.Duration, pool.DoneInfo) {
		return time.Duration(float64(latencies[i%len(latencies)]) * math.Exp(random.NormFloat64()/4)), pool.DoneInfo{}
	}
}

// measureShares makes calls from concurrent callers in fake time, and returns each endpoint's fraction of them.
// One goroutine simulates all callers, so the result does not depend on the scheduler.
func (fixture *poolFixture) measureShares(t *testing.T, callers, calls int, serve serveFunc) []float64 {
	type call struct {
		pickResult pool.PickResult
		result     pool.DoneInfo
		ends       time.Time
	}
	var running []call
	counts := make([]float64, len(fixture.subchannels))
	for made := 0; made < calls || len(running) > 0; synctest.Wait() {
		if made < calls && len(running) < callers {
			made++
			pickResult := fixture.pick(t, pool.PickInfo{})
			counts[getIndex(pickResult)]++
			duration, result := serve(getIndex(pickResult))
			ends := time.Now().Add(duration)
			at := sort.Search(len(running), func(i int) bool { return running[i].ends.After(ends) })
			running = slices.Insert(running, at, call{pickResult, result, ends})
			continue
		}
		time.Sleep(time.Until(running[0].ends))
		synctest.Wait()
		running[0].pickResult.Done(running[0].result)
		running = slices.Delete(running, 0, 1)
	}
	for i := range counts {
		counts[i] /= float64(calls)
	}
	return counts
}

func assertShare(t *testing.T, shares []float64, index int, low, high float64) {
	t.Helper()
	if shares[index] < low || shares[index] > high {
		t.Errorf("shares %.3f: expected endpoint %d within %.3f to %.3f", shares, index, low, high)
	}
}

// runWithCallerCounts runs f in fake time, with 1, 8 and 64 callers.
func runWithCallerCounts(t *testing.T, f func(t *testing.T, fixture *poolFixture, callers int)) {
	for _, callers := range []int{1, 8, 64} {
		t.Run(fmt.Sprintf("callers=%d", callers), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { f(t, newFixture(t), callers) })
		})
	}
}

func TestTrafficFollowsTheLowestCounter(t *testing.T) {
	runWithCallerCounts(t, func(t *testing.T, fixture *poolFixture, callers int) {
		fixture.Update(newView(300, 0, 300))
		assertShare(t, fixture.measureShares(t, callers, 2000, serveWithLatencies(ms, 5*ms, ms)), 1, 0.97, 1)
		fixture.Update(newView(0, 300, 300))
		assertShare(t, fixture.measureShares(t, callers, 200, serveWithLatencies(5*ms)), 0, 0.95, 1)
	})
}

func TestNearlyEqualServersShareEvenly(t *testing.T) {
	testutil.SkipIfShort(t)
	for name, testCase := range map[string]struct {
		loads   []int
		servers serveFunc
	}{
		"fast":          {[]int{0, 0, 0}, serveWithLatencies(ms / 10)},
		"slow":          {[]int{0, 0, 0}, serveWithLatencies(50 * ms)},
		"close speeds":  {[]int{0, 0, 0}, serveWithLatencies(10*ms, 11*ms, 10*ms)},
		"low counters":  {[]int{0, 1, 2}, serveWithLatencies(ms)},
		"high counters": {[]int{100, 110, 95}, serveWithLatencies(ms)},
		"no counter":    {[]int{50, unknownLoad, 50}, serveWithLatencies(ms)},
		"over a sample": {make([]int, 12), serveWithLatencies(ms)},
	} {
		t.Run(name, func(t *testing.T) {
			runWithCallerCounts(t, func(t *testing.T, fixture *poolFixture, callers int) {
				fixture.Update(newView(testCase.loads...))
				shares := fixture.measureShares(t, callers, 6000, testCase.servers)
				for i := range shares {
					assertShare(t, shares, i, 0.65/float64(len(shares)), 1.35/float64(len(shares)))
				}
			})
		})
	}
}

// Many clients read the same counters, and their picks determine the next counters.
func TestCountersDoNotCauseOscillation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixture := newFixture(t)
		loads := []int{60, 20, 40}
		for range 8 {
			fixture.Update(newView(loads...))
			shares := fixture.measureShares(t, 1, 5000, func(int) (time.Duration, pool.DoneInfo) { return 0, pool.DoneInfo{Outcome: pool.NotSent} })
			for i := range loads {
				assertShare(t, shares, i, 0.15, 0.55)
				loads[i] = int(120 * shares[i])
			}
		}
		if spread := max(loads[0], loads[1], loads[2]) - min(loads[0], loads[1], loads[2]); spread > 12 {
			t.Errorf("loads did not converge: %v", loads)
		}
	})
}

func TestSharesFollowWeights(t *testing.T) {
	runWithCallerCounts(t, func(t *testing.T, fixture *poolFixture, callers int) {
		fixture.Update(newWeightedView(100, 300, 0, 4))
		shares := fixture.measureShares(t, callers, 6000, serveWithLatencies(ms))
		assertShare(t, shares, 0, 0.17, 0.3)
		assertShare(t, shares, 2, 0, 0)
		assertShare(t, shares, 3, 0.002, 0.025)
	})
}

func TestSlowServerGetsLeastUntilItRecovers(t *testing.T) {
	testutil.SkipIfShort(t)
	for _, reported := range []bool{false, true} {
		runWithCallerCounts(t, func(t *testing.T, fixture *poolFixture, callers int) {
			// A server reports a moving average, in which a call after idle time has a higher weight.
			typicalLatency := []time.Duration{2 * ms, 40 * ms, 2 * ms}
			lastDone := make([]time.Time, 3)
			reporting := func(serve serveFunc) serveFunc {
				return func(i int) (time.Duration, pool.DoneInfo) {
					duration, _ := serve(i)
					idleTime := min(max(time.Since(lastDone[i]), typicalLatency[i]/2), 16*typicalLatency[i])
					typicalLatency[i] += (duration - typicalLatency[i]) * idleTime / (16 * typicalLatency[i])
					lastDone[i] = time.Now()
					return duration, pool.DoneInfo{HasReport: reported, Report: loadreport.Report{Latency: typicalLatency[i]}}
				}
			}
			fixture.Update(newView(0, 0, 0))
			slow, recovered := reporting(serveWithLatencies(2*ms, 40*ms, 2*ms)), reporting(serveWithLatencies(2*ms))
			assertShare(t, fixture.measureShares(t, callers, 3000, slow), 1, 0, 0.05)
			time.Sleep(3 * time.Second)
			assertShare(t, fixture.measureShares(t, callers, 3000, slow), 1, 1.0/3000, 0.02)
			time.Sleep(3 * time.Second)
			fixture.measureShares(t, callers, 6000, recovered)
			assertShare(t, fixture.measureShares(t, callers, 3000, recovered), 1, 0.25, 0.42)
		})
	}
}

func TestSlowFirstCallIsNotPenalized(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixture := newFixture(t)
		fixture.Update(newView(0, 0, 0))
		var cold sync.Once
		assertShare(t, fixture.measureShares(t, 1, 1000, func(i int) (time.Duration, pool.DoneInfo) {
			duration := ms / 10
			if i == 1 {
				cold.Do(func() { duration = 50 * ms })
			}
			return duration, pool.DoneInfo{}
		}), 1, 0.25, 0.42)
	})
}

func TestReportsOverrideCounters(t *testing.T) {
	runWithCallerCounts(t, func(t *testing.T, fixture *poolFixture, callers int) {
		fixture.Update(newView(0, 10, 10))
		shares := fixture.measureShares(t, callers, 3000, func(i int) (time.Duration, pool.DoneInfo) {
			return ms, pool.DoneInfo{HasReport: true, Report: loadreport.Report{InFlight: []int{200, 0, 0}[i], Latency: ms}}
		})
		assertShare(t, shares, 0, 0, 0.1)
	})
}

func TestServersWithAndWithoutReportsShareCalls(t *testing.T) {
	runWithCallerCounts(t, func(t *testing.T, fixture *poolFixture, callers int) {
		fixture.Update(newView(40, 40))
		serve := serveWithLatencies(2 * ms)
		shares := fixture.measureShares(t, callers, 3000, func(i int) (time.Duration, pool.DoneInfo) {
			duration, _ := serve(i)
			return duration, pool.DoneInfo{HasReport: i == 0, Report: loadreport.Report{InFlight: 40, Latency: 2 * ms}}
		})
		assertShare(t, shares, 0, 0.3, 0.7)
	})
}

func TestFastFailuresDoNotAttractCalls(t *testing.T) {
	runWithCallerCounts(t, func(t *testing.T, fixture *poolFixture, callers int) {
		fixture.Update(newView(0, 10, 10))
		healthy := serveWithLatencies(5 * ms)
		ending := func(outcome pool.Outcome) serveFunc {
			return func(i int) (time.Duration, pool.DoneInfo) {
				if i == 0 {
					return ms / 10, pool.DoneInfo{Outcome: outcome}
				}
				return healthy(i)
			}
		}
		assertShare(t, fixture.measureShares(t, callers, 3000, ending(pool.ClientError)), 0, 0.33, 1)
		assertShare(t, fixture.measureShares(t, callers, 3000, ending(pool.Failed)), 0, 0, 0.05)
		time.Sleep(5 * time.Second)
		assertShare(t, fixture.measureShares(t, callers, 3000, healthy), 0, 0.3, 0.75)
	})
}

func TestUnresponsiveServerIsAvoided(t *testing.T) {
	runWithCallerCounts(t, func(t *testing.T, fixture *poolFixture, callers int) {
		fixture.Update(newView(0, 0, 0))
		healthy := serveWithLatencies(2 * ms)
		fixture.measureShares(t, callers, 1000, healthy)
		shares := fixture.measureShares(t, callers, 5000, func(i int) (time.Duration, pool.DoneInfo) {
			if i == 0 {
				return time.Second, pool.DoneInfo{Outcome: pool.OutcomeOfGRPC(4)}
			}
			return healthy(i)
		})
		assertShare(t, shares, 0, 0, float64(4+callers)/5000)
	})
}

func TestIdleStreamDoesNotStarveItsServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixture := newFixture(t)
		fixture.Update(newView(0, 0))
		fixture.measureShares(t, 1, 100, serveWithLatencies(ms))
		stream := fixture.pick(t, pool.PickInfo{}) // not known to be a stream
		time.Sleep(100 * ms)
		assertShare(t, fixture.measureShares(t, 16, 16000, serveWithLatencies(ms)), getIndex(stream), 0.3, 0.55)
		stream.Done(pool.DoneInfo{Streamed: true})
	})
}
