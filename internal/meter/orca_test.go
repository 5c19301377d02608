package meter

import (
	"container/heap"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// runWeightedFleet returns the p99 of 12 servers of 4 slots at 80% load, of which slowCount are 4 times slower.
// If updatePeriod is not 0, calls are split by the ORCA weights, which are read that often; otherwise evenly.
func runWeightedFleet(t *testing.T, slowCount int, updatePeriod time.Duration) (p99 time.Duration) {
	const serverCount, slotCount, serviceTime, warmUp, duration = 12, 4, 40 * time.Millisecond, 15 * time.Second, 15 * time.Second
	synctest.Test(t, func(*testing.T) {
		start, random := time.Now(), rand.New(rand.NewPCG(1, 0))
		rate := 0.8 * slotCount * (serverCount - 0.75*float64(slowCount)) / float64(serviceTime)
		var meters [serverCount]*Meter
		var slotFreeAt [serverCount][slotCount]time.Duration
		var weights, nextTurn [serverCount]float64
		for i := range meters {
			meters[i], weights[i] = New(NoLimit), 1
		}
		var pending completionHeap
		var latencies []time.Duration
		for now, updateAt := time.Duration(0), updatePeriod; now < warmUp+duration; now += time.Duration(random.ExpFloat64() / rate) {
			pending.endCalls(start, now)
			if updatePeriod > 0 && now >= updateAt {
				updateAt += updatePeriod
				for i, m := range meters {
					if report := m.BuildORCAReport(); report.Utilization > 0 {
						weights[i] = report.RPS / report.Utilization
					}
				}
			}
			// Many independent clients amount to a random choice by weight.
			for i, weight := range weights {
				nextTurn[i] = random.ExpFloat64() / weight
			}
			server := slices.Index(nextTurn[:], slices.Min(nextTurn[:]))
			_, work := simulation{serviceTime: serviceTime}.sampleCall(random, now)
			if server < slowCount {
				work *= 4
			}
			slots := slotFreeAt[server][:]
			slot := slices.Index(slots, slices.Min(slots))
			slots[slot] = max(slots[slot], now) + work
			heap.Push(&pending, completion{slots[slot], meters[server].BeginCall(), Succeeded})
			if now >= warmUp {
				latencies = append(latencies, slots[slot]-now)
			}
		}
		slices.Sort(latencies)
		p99 = latencies[len(latencies)*99/100]
	})
	return p99
}

func TestORCAWeightsBalanceAFleetWithoutOscillating(t *testing.T) {
	even := runWeightedFleet(t, 0, 0)
	if actual := runWeightedFleet(t, 0, time.Second); actual > even*5/4 {
		t.Errorf("in a uniform fleet, p99 = %v, and %v without weights", actual, even)
	}
	// Without weights the slow servers' queues grow without bound.
	if actual := runWeightedFleet(t, 4, time.Second); actual > 4*even {
		t.Errorf("with slow servers, p99 = %v", actual)
	}
}

func TestORCAWeightFallsWithErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		getWeight := func(outcomes ...Outcome) float64 {
			m := New(NoLimit)
			for i := range 200 {
				runRound(m, "/", 1, 10*time.Millisecond, outcomes[i%len(outcomes)])
			}
			report := m.BuildORCAReport()
			return report.RPS / report.Utilization
		}
		healthy, flaky, failing := getWeight(Succeeded), getWeight(Succeeded, ServerError), getWeight(ServerError)
		if !(healthy > 2*flaky && flaky > 10*failing && failing > 0) {
			t.Errorf("weights: healthy %v, flaky %v, failing %v", healthy, flaky, failing)
		}
	})
}
