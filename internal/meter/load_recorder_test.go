package meter

import (
	"math"
	"testing"
	"time"
)

func TestErrorRateFollowsCompletions(t *testing.T) {
	recorder := newLoadRecorder()
	for i := range 1000 {
		recorder.recordCompletion(0, i%4 == 0)
	}
	if actual := recorder.buildReport(0).ErrorRate; math.Abs(actual-0.25) > 0.02 {
		t.Errorf("error rate = %v, expected about 0.25", actual)
	}
	for range 500 {
		recorder.recordCompletion(0, false)
	}
	if actual := recorder.buildReport(0).ErrorRate; actual != 0 {
		t.Errorf("error rate after recovery = %v", actual)
	}
}

func TestStatisticsDecayOnlyWhileIdle(t *testing.T) {
	recorder := newLoadRecorder()
	recorder.latency.record(10*time.Millisecond, 0)
	recorder.recordCompletion(time.Hour, true)
	recorder.streams.Add(1)
	if actual := recorder.buildReport(time.Hour + 160*time.Millisecond).Latency; actual != 5*time.Millisecond {
		t.Errorf("latency after 16 idle latencies = %v, expected half", actual)
	}
	if actual := recorder.buildReport(time.Hour + errorDecayPeriod/2).ErrorRate; actual != 1.0/64 {
		t.Errorf("error rate halfway through its decay period = %v, expected half of 1/32", actual)
	}
	recorder.calls.Add(1)
	if actual := recorder.buildReport(2 * time.Hour); actual.Latency != 10*time.Millisecond || actual.ErrorRate != 1.0/32 {
		t.Errorf("a server with a stuck call reports %+v", actual)
	}
}

func TestOneCallAfterIdleTimeShowsARecovery(t *testing.T) {
	recorder := newLoadRecorder()
	for range 200 {
		recorder.recordLatency(0, 100*time.Millisecond)
		recorder.recordCompletion(0, true)
	}
	recorder.recordLatency(time.Minute, time.Minute+time.Millisecond)
	recorder.recordCompletion(time.Minute, false)
	if actual := recorder.buildReport(time.Minute); actual.ErrorRate != 0 || actual.Latency > 60*time.Millisecond {
		t.Errorf("report = %+v", actual)
	}
}

func TestFastCallsShareAReport(t *testing.T) {
	for duration, expected := range map[time.Duration]int{10 * time.Microsecond: 10, time.Millisecond: 1000} {
		recorder, actual := newLoadRecorder(), 0
		for i := range 1000 {
			isDue := recorder.acquireReportSlot(time.Duration(i)*10*time.Microsecond, duration)
			if isDue {
				actual++
			}
		}
		if actual != expected {
			t.Errorf("1000 calls of %v in 10ms carry %d reports, expected %d", duration, actual, expected)
		}
	}
}
