package backoff

import (
	"testing"
	"time"
)

func TestDelayDoublesUpToMax(t *testing.T) {
	policy := Policy{Initial: 100 * time.Millisecond, Max: time.Second}
	var previous time.Duration
	for retryCount, expectedMillis := range []time.Duration{100, 200, 400, 800, 1000, 1000} {
		expected := expectedMillis * time.Millisecond
		previous = policy.Next(previous)
		if delay := policy.Delay(retryCount); delay != expected || previous != expected {
			t.Errorf("retry %d: Delay = %v and Next = %v, expected %v", retryCount, delay, previous, expected)
		}
	}
	if delay := policy.Delay(1000); delay != policy.Max {
		t.Errorf("Delay(1000) = %v, expected %v", delay, policy.Max)
	}
}

func TestJitterStaysInRange(t *testing.T) {
	for _, delay := range []time.Duration{0, 1, time.Second} {
		for range 100 {
			if jittered := Jitter(delay); jittered < delay/4 || jittered > delay {
				t.Fatalf("Jitter(%v) = %v", delay, jittered)
			}
		}
	}
}
