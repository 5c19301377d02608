//go:build linux

package main

import (
	"math"
	"testing"
	"time"

	"github.com/usherlb/usher/internal/testutil"
)

func TestSummaryCountsGoodputByCompletionAndLatencyByArrival(t *testing.T) {
	p := plan{serverCount: 1, slotCount: 2, measureStart: time.Second, measureEnd: 2 * time.Second, calls: []call{
		{at: 100 * ms, work: 50 * ms},                // completes in the warm-up
		{at: 900 * ms, work: 100 * ms},               // is due in the warm-up, and completes after it
		{at: 1100 * ms, work: 200 * ms},              // succeeds
		{at: 1200 * ms, work: 50 * ms},               // fails
		{at: 1300 * ms, work: 50 * ms, bypass: true}, // is not the balancer's
		{at: 1900 * ms, work: 50 * ms},               // completes after the measured interval
	}}
	actual := p.summarizeLatencies([]time.Duration{900*ms - 1, 500 * ms, 250 * ms, callTimeout, 50 * ms, 300 * ms})
	expected := result{
		callCount: 3, errorCount: 1, p50: 300 * ms, p99: callTimeout, p999: callTimeout,
		successP99: 300 * ms, serviceTimeP99: 200 * ms, goodput: 0.15,
	}
	if actual != expected {
		t.Errorf("result %+v, expected %+v", actual, expected)
	}
}

func TestBurstsHaveTheStatedRate(t *testing.T) {
	s := scenario{clientCount: 1, serverCount: 10, slotCount: 1, meanServiceTime: 10 * ms, sampleCall: sampleExponential, utilisation: 0.6, bursts: true}
	calls := newPlan(s, 0, 30*time.Second, 1, 0).calls
	burstCallCount := 0
	for _, c := range calls {
		if c.at%burstPeriod < scaleDuration(burstPeriod, burstShare) {
			burstCallCount++
		}
	}
	if factor := float64(burstCallCount) / float64(len(calls)) / burstShare; math.Abs(factor-burstFactor) > 0.2 {
		t.Errorf("bursts have %.2f times the mean rate, expected %d", factor, burstFactor)
	}
}

// runAtOnce sends callCount simultaneous calls to one server with two slots for each.
func runAtOnce(t *testing.T, p policy, callCount int, work time.Duration) result {
	t.Helper()
	s := scenario{clientCount: 1, serverCount: 1, slotCount: 2 * callCount, meanServiceTime: ms}
	plan := &plan{scenario: s, measureEnd: ms}
	plan.faultSchedules = []faultSchedule{{slowdown: func(time.Duration) float64 { return 1 }}}
	for range callCount {
		plan.calls = append(plan.calls, call{method: workMethod, work: work})
	}
	b := bench{hedgeFactor: defaultHedgeFactor}
	r, err := b.runOnce(t.Context(), plan, p)
	testutil.RequireNoError(t, err)
	return r
}

func TestPeerHedgesCountAsExtraCalls(t *testing.T) {
	testutil.SkipIfShort(t)
	// The calls outlast their deadline, so that each is hedged however slowly the test runs.
	r := runAtOnce(t, policy{config: leastRequestConfig, hedged: true}, 4, 2*callTimeout)
	if r.extraCalls != 1 || r.shedCount != 0 {
		t.Errorf("extraCalls %v and shedCount %d, expected 1 and 0", r.extraCalls, r.shedCount)
	}
}

func TestLimiterRefusalsCountAsSheds(t *testing.T) {
	testutil.SkipIfShort(t)
	const initialLimit, excess = 20, 5
	r := runAtOnce(t, policy{config: leastRequestConfig, newServerOption: newFailsafeLimiter}, initialLimit+excess, 2*callTimeout)
	if r.extraCalls != 0 || r.shedCount != excess {
		t.Errorf("extraCalls %v and shedCount %d, expected 0 and %d", r.extraCalls, r.shedCount, excess)
	}
}
