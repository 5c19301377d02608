package latency_test

import (
	"math"
	"testing"
	"time"

	"github.com/usherlb/usher/internal/latency"
)

func TestConstantDurationIsExact(t *testing.T) {
	for _, duration := range []time.Duration{1, time.Microsecond, 200 * time.Millisecond, time.Hour} {
		var h latency.Histogram
		for range 10 {
			h.Record(0, duration)
		}
		expected := latency.Summary{Count: 10, Mean: duration, P50: duration, P99: duration}
		if actual := latency.Summarize(0, &h); actual != expected {
			t.Errorf("summary = %+v, expected %+v", actual, expected)
		}
	}
}

func TestQuantilesOfMergedHistograms(t *testing.T) {
	for _, step := range []time.Duration{time.Microsecond, time.Millisecond, 50 * time.Millisecond} {
		var histograms [2]latency.Histogram
		for i := range 1000 {
			histograms[i/500].Record(time.Duration(i%2)*latency.Interval, time.Duration(i+1)*step)
		}
		summary := latency.Summarize(latency.Interval, &histograms[0], &histograms[1])
		if math.Abs(float64(summary.P50/step)-500) > 10 || math.Abs(float64(summary.P99/step)-990) > 10 {
			t.Errorf("summary of 1 to 1000 times %v = %+v", step, summary)
		}
	}
}

func TestOldSamplesExpire(t *testing.T) {
	var h latency.Histogram
	h.Record(0, time.Second)
	if summary := latency.Summarize(2*latency.Interval, &h); summary != (latency.Summary{}) {
		t.Errorf("summary after two intervals = %+v, expected zero", summary)
	}
	h.Record(2*latency.Interval, time.Millisecond)
	if summary := latency.Summarize(2*latency.Interval, &h); summary.Count != 1 || summary.P99 != time.Millisecond {
		t.Errorf("summary after a rotation = %+v, expected one sample of 1ms", summary)
	}
}

func BenchmarkRecord(b *testing.B) {
	var h latency.Histogram
	for now := time.Duration(0); b.Loop(); now += time.Microsecond {
		h.Record(now, now%time.Millisecond)
	}
}
