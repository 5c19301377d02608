package meter

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

const seedCount = 3

// runMedian returns the median goodput and the median p99 of seedCount runs.
func runMedian(t *testing.T, s simulation) (goodput float64, p99 time.Duration) {
	var goodputs []float64
	var p99s []time.Duration
	for seed := range uint64(seedCount) {
		result := s.run(t, seed)
		goodputs, p99s = append(goodputs, result.goodput), append(p99s, result.p99)
	}
	slices.Sort(goodputs)
	slices.Sort(p99s)
	return goodputs[seedCount/2], p99s[seedCount/2]
}

func TestOverloadKeepsGoodput(t *testing.T) {
	const ms = time.Millisecond
	for name, s := range map[string]simulation{
		"from the start":         {slotCount: 4, serviceTime: 40 * ms, getLoad: newConstant(2)},
		"after light load":       {slotCount: 4, serviceTime: 40 * ms, getLoad: newStep(0.5, 2*time.Second, 2)},
		"five times":             {slotCount: 4, serviceTime: 40 * ms, getLoad: newConstant(5)},
		"balanced fleet":         {serverCount: 8, slotCount: 4, serviceTime: 40 * ms, getLoad: newConstant(2)},
		"work outside the slots": {slotCount: 4, serviceTime: 40 * ms, overhead: 5 * ms, getLoad: newConstant(2)},
		"one slot":               {slotCount: 1, serviceTime: 10 * ms, getLoad: newConstant(2)},
		"32 slots":               {slotCount: 32, serviceTime: 100 * ms, getLoad: newConstant(2)},
		"short timeout":          {slotCount: 4, serviceTime: 14 * ms, getLoad: newConstant(2), timeout: 200 * ms},
	} {
		t.Run(name, func(t *testing.T) {
			s.warmUp, s.duration = 6*time.Second, 6*time.Second
			if goodput, _ := runMedian(t, s); goodput < 0.9 {
				t.Errorf("without a limit, goodput = %.2f of capacity", goodput)
			}
			s.limit = AdaptiveLimit
			// The service time alone has a p99 of 2.8 times its mean.
			if goodput, p99 := runMedian(t, s); goodput < 0.9 || p99 > 6*s.serviceTime {
				t.Errorf("with the adaptive limit, goodput = %.2f of capacity and p99 = %v", goodput, p99)
			}
		})
	}
}

func TestAdaptiveLimitRemeasuresTheServiceTime(t *testing.T) {
	goodput, p99 := runMedian(t, simulation{
		limit: AdaptiveLimit, slotCount: 4, serviceTime: 40 * time.Millisecond, getLoad: newConstant(2),
		getSlowdown: newStep(4, 2*time.Second, 1), warmUp: 30 * time.Second, duration: 10 * time.Second,
	})
	if goodput < 0.9 || p99 > 250*time.Millisecond {
		t.Errorf("after a slow start, goodput = %.2f of capacity and p99 = %v", goodput, p99)
	}
}

func TestNoCallIsShedBelowCapacity(t *testing.T) {
	const ms = time.Millisecond
	getBurstLoad := func(elapsed time.Duration) float64 {
		if elapsed%(3*time.Second) < 200*ms {
			return 3
		}
		return 0.6
	}
	for name, s := range map[string]simulation{
		"steady":                   {slotCount: 4, serviceTime: 14 * ms, getLoad: newConstant(0.85)},
		"near saturation":          {slotCount: 32, serviceTime: 100 * ms, getLoad: newConstant(0.93)},
		"bursts":                   {slotCount: 4, serviceTime: 14 * ms, getLoad: getBurstLoad},
		"mixed methods":            {slotCount: 4, serviceTime: 14 * ms, getLoad: newConstant(0.7), isMixed: true},
		"a dependency slows down":  {slotCount: 400, serviceTime: 10 * ms, getLoad: newConstant(0.005), getSlowdown: newStep(1, 3*time.Second, 40)},
		"slow calls, tenfold load": {slotCount: 400, serviceTime: 400 * ms, getLoad: newStep(0.03, 5*time.Second, 0.3)},
		"after an overload":        {slotCount: 4, serviceTime: 40 * ms, getLoad: newStep(2, 5*time.Second, 0.7), warmUp: 11 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			// The deadline rule applies under the adaptive limit too.
			s.limit, s.duration = AdaptiveLimit, 10*time.Second
			for seed := range uint64(seedCount) {
				if actual := s.run(t, seed).shedCount; actual != 0 {
					t.Errorf("seed %d: %d calls were shed", seed, actual)
				}
			}
		})
	}
}

// runRound admits callCount calls to path at once, ends them after latency, and returns how many were shed.
func runRound(m *Meter, path string, callCount int, latency time.Duration, outcome Outcome) (shedCount int) {
	var calls []Call
	for range callCount {
		call, err := m.Admit(path, time.Second)
		if err == nil {
			calls = append(calls, call)
		}
	}
	time.Sleep(latency)
	for _, call := range calls {
		call.End(outcome)
	}
	return callCount - len(calls)
}

func TestLongPollsAreNotShed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := New(NoLimit)
		for round := range 50 {
			if actual := runRound(m, "/poll", 10*round, time.Second, ClientError); actual != 0 {
				t.Fatalf("round %d: %d calls were shed", round, actual)
			}
		}
	})
}

func TestExpiringMethodDoesNotShedAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := New(NoLimit)
		for range 10 {
			runRound(m, "/slow", 10, 50*time.Millisecond, Succeeded)
		}
		for range 3 {
			runRound(m, "/slow", 100, time.Second, Canceled)
		}
		if m.Stats().DeadlineSheds == 0 {
			t.Error("no call to the expiring method was shed")
		}
		if actual := runRound(m, "/fast", 1000, time.Millisecond, Succeeded); actual != 0 {
			t.Errorf("%d calls to another method were shed", actual)
		}
		for range 250 {
			runRound(m, "/slow", 100, 50*time.Millisecond, Succeeded)
		}
		if actual := runRound(m, "/slow", 1000, 50*time.Millisecond, Succeeded); actual != 0 {
			t.Errorf("%d calls were shed after the recovery", actual)
		}
	})
}

func TestFixedLimitCountsOnlyCalls(t *testing.T) {
	m := New(1)
	m.BeginStream()
	first, err := m.Admit("/", NoTimeout)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := m.Admit("/", NoTimeout); !errors.Is(err, ErrLimit) {
		t.Errorf("at the limit, error = %v", err)
	}
	first.MarkStreaming()
	if _, err := m.Admit("/", 0); !errors.Is(err, ErrDeadline) {
		t.Errorf("past the deadline, error = %v", err)
	}
	if _, err := m.Admit("/", time.Second); err != nil {
		t.Errorf("beside two streams, error = %v", err)
	}
	expected := Stats{Calls: 1, Streams: 2, DeadlineSheds: 1, LimitSheds: 1, ConcurrencyLimit: 1}
	if actual := m.Stats(); actual != expected {
		t.Errorf("stats = %+v, expected %+v", actual, expected)
	}
}

func TestClassesAreBounded(t *testing.T) {
	var table classTable
	for i := range 4 * maxClassCount {
		table.getPredictor(fmt.Sprint("/users/", i), time.Second)
	}
	if actual := len(table.loadPredictors()); actual != maxClassCount+1 {
		t.Errorf("the table has %d classes", actual)
	}
}

func TestAdmissionDoesNotAllocate(t *testing.T) {
	m := New(AdaptiveLimit)
	allocationCount := testing.AllocsPerRun(100, func() {
		call, _ := m.Admit("/test.Worker/Work", time.Second)
		call.End(Succeeded)
	})
	if allocationCount != 0 {
		t.Errorf("a call allocates %v times", allocationCount)
	}
}

func TestCanceledCallsCanOnlyRaiseTheLatency(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := New(NoLimit)
		runRound(m, "/", 50, 10*time.Millisecond, Succeeded)
		runRound(m, "/", 50, time.Millisecond, Canceled)
		if actual := m.BuildReport().Latency; actual < 9*time.Millisecond {
			t.Errorf("after short canceled calls, latency = %v", actual)
		}
		runRound(m, "/", 50, 40*time.Millisecond, Canceled)
		if actual := m.recorder.latency.getMean(); actual < 20*time.Millisecond {
			t.Errorf("after long canceled calls, latency = %v", actual)
		}
	})
}
