package hedge

import (
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const (
	ms         = time.Millisecond
	probeDelay = 3 * ms
)

type fakeAttempt struct {
	isPaused   bool
	probeCount int
}

func (a *fakeAttempt) ProbeEndpoint() (time.Duration, bool) {
	a.probeCount++
	return probeDelay, true
}

func (a *fakeAttempt) IsSuspect() bool { return a.isPaused && a.probeCount > 0 }

// recordCalls records count latencies of key, which cycle from 1 to 100 units.
func recordCalls(c *Controller, key string, count int, unit time.Duration) {
	for i := range count {
		call := c.StartCall(key, 0)
		call.RecordSuccess(time.Duration(i*37%100+1) * unit)
	}
}

// runSchedule returns when a call that is never answered is hedged, or 0 if it is not.
func runSchedule(call *Call, attempt *fakeAttempt) time.Duration {
	elapsed, ok := call.GetInitialWait()
	for ok {
		action, wait := call.Advance(elapsed, attempt)
		if action == Send {
			return elapsed
		}
		ok = action == Wait
		elapsed += wait
	}
	return 0
}

func getHedgeTime(c *Controller, key string, isPaused bool) time.Duration {
	call := c.StartCall(key, 0)
	return runSchedule(&call, &fakeAttempt{isPaused: isPaused})
}

func TestDelayFollowsLatencyOfEachKey(t *testing.T) {
	var c Controller
	recordCalls(&c, "fast", 512, ms)
	recordCalls(&c, "slow", 512, 10*ms)
	checkDelay := func(key string, unit time.Duration) {
		t.Helper()
		if actual := getHedgeTime(&c, key, false); actual < 97*unit || actual > 100*unit {
			t.Errorf("%s: hedge after %v; expected about %v", key, actual, 99*unit)
		}
	}
	checkDelay("fast", ms)
	checkDelay("slow", 10*ms)
	recordCalls(&c, "slow", windowSize, ms)
	checkDelay("slow", ms)
	if actual := getHedgeTime(&c, "unknown", true); actual != 0 {
		t.Errorf("hedge after %v; expected none without samples", actual)
	}
}

func TestDelayBounds(t *testing.T) {
	for name, test := range map[string]struct{ typical, outlier, expected time.Duration }{
		"stalls do not raise it": {10 * ms, time.Second, 20 * ms},
		"constant latency":       {10 * ms, 10 * ms, 15 * ms},
		"below timer resolution": {ms / 20, ms / 10, minHedgeDelay},
	} {
		samples := make([]time.Duration, 100)
		for i := range samples {
			samples[i] = test.typical
			if i < 5 {
				samples[i] = test.outlier
			}
		}
		if actual := computeDelays(samples).hedge; actual != test.expected {
			t.Errorf("%s: delay %v; expected %v", name, actual, test.expected)
		}
	}
}

func TestPausedEndpointIsHedgedAfterOneProbe(t *testing.T) {
	var c Controller
	recordCalls(&c, "", 512, ms)
	call, attempt := c.StartCall("", 0), &fakeAttempt{isPaused: true}
	wait, _ := call.GetInitialWait()
	if actual := runSchedule(&call, attempt); actual != wait+probeDelay || attempt.probeCount != 1 {
		t.Errorf("hedge after %v and %d probes; expected %v and 1", actual, attempt.probeCount, wait+probeDelay)
	}
	if action, _ := call.Advance(time.Hour, attempt); action != Stop {
		t.Errorf("action %d after a hedge; expected Stop", action)
	}
	call = c.StartCall("", time.Second)
	if actual := runSchedule(&call, &fakeAttempt{isPaused: true}); actual != time.Second {
		t.Errorf("hedge after %v; expected minDelay", actual)
	}
}

func TestReserveIsKeptForUrgentCalls(t *testing.T) {
	var c Controller
	recordCalls(&c, "", 512, ms)
	c.hedgeBalance.Store(hedgeReserve)
	call := c.StartCall("", 0)
	if actual, expected := runSchedule(&call, new(fakeAttempt)), call.delays.hedge*3/2; actual != expected {
		t.Errorf("hedge after %v; expected %v", actual, expected)
	}
	if actual := getHedgeTime(&c, "", true); actual != 0 {
		t.Errorf("hedge after %v; expected none with an empty budget", actual)
	}
	call.Refund()
	if getHedgeTime(&c, "", true) == 0 {
		t.Error("no hedge after Refund")
	}
}

func TestHedgesAreAtMostFivePercent(t *testing.T) {
	const callerCount, callsPerCaller = 8, 2000
	var c Controller
	var hedgeCount atomic.Int64
	var callers sync.WaitGroup
	for range callerCount {
		callers.Go(func() {
			for range callsPerCaller {
				call := c.StartCall("", 0)
				if runSchedule(&call, &fakeAttempt{isPaused: true}) != 0 {
					hedgeCount.Add(1)
				}
				call.RecordSuccess(ms)
			}
		})
	}
	callers.Wait()
	if actual, limit := hedgeCount.Load(), int64(callerCount*callsPerCaller/20); actual > limit || actual < limit*9/10 {
		t.Errorf("%d hedges; expected just under %d", actual, limit)
	}
}

func TestOverloadStopsHedgingUntilItEnds(t *testing.T) {
	var c Controller
	recordCalls(&c, "", 5000, ms)
	for i := range 200 {
		recordCalls(&c, "", 9, ms)
		c.RecordOverload()
		if i >= 100 && getHedgeTime(&c, "", true) != 0 {
			t.Fatal("hedge while 10% of the calls are shed")
		}
	}
	recordCalls(&c, "", 20, ms)
	if getHedgeTime(&c, "", true) == 0 {
		t.Error("no hedge after the overload")
	}
}

func TestRetryBudget(t *testing.T) {
	var c Controller
	for _, test := range []struct{ responseCount, expected int }{{0, 10}, {4, 0}, {1, 1}, {100, 20}, {10000, 100}} {
		for range test.responseCount {
			c.RecordResponse()
		}
		retryCount := 0
		for c.TryRetry() {
			retryCount++
		}
		if retryCount != test.expected {
			t.Errorf("%d retries after %d responses; expected %d", retryCount, test.responseCount, test.expected)
		}
	}
}

func TestEstimatorsAreBounded(t *testing.T) {
	var c Controller
	for i := range 4 * maxEstimators {
		recordCalls(&c, strconv.Itoa(i), 1, ms)
	}
	if actual := c.estimatorCount.Load(); actual != maxEstimators {
		t.Errorf("%d estimators; expected %d", actual, maxEstimators)
	}
	if getHedgeTime(&c, "another", false) == 0 {
		t.Error("no hedge from the shared estimator")
	}
}
