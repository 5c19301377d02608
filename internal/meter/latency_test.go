package meter

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"
)

// newWorkload returns a generator of log-normal durations with a mean of 1 ms, of which the fraction share is
// factor times longer.
func newWorkload(seed uint64, share, factor float64) func() time.Duration {
	random := rand.New(rand.NewPCG(seed, 0))
	return func() time.Duration {
		const sigma = 0.5
		duration := math.Exp(sigma*random.NormFloat64()-sigma*sigma/2) * float64(time.Millisecond)
		if random.Float64() < share {
			duration *= factor
		}
		return time.Duration(duration)
	}
}

func recordSamples(l *latencyEstimator, calls int, nextDuration func() time.Duration, slowdown time.Duration) {
	for range calls {
		l.record(nextDuration()*slowdown, 0)
	}
}

func getMeanMillis(l *latencyEstimator) float64 {
	return float64(l.getMean()) / float64(time.Millisecond)
}

func TestLatencyStaysNearTheMeanOfAMix(t *testing.T) {
	for _, mix := range []struct{ share, factor float64 }{{0, 1}, {0.03, 100}, {0.1, 10}, {0.1, 100}, {0.3, 100}, {0.5, 100}, {0.9, 100}} {
		mean := 1 + mix.share*(mix.factor-1)
		var sum, squares, early float64
		const servers, readings = 20, 100
		for seed := range uint64(servers) {
			var l latencyEstimator
			nextDuration := newWorkload(seed, mix.share, mix.factor)
			recordSamples(&l, 300, nextDuration, 1)
			early += getMeanMillis(&l) / mean / servers
			recordSamples(&l, 1700, nextDuration, 1)
			for range readings {
				recordSamples(&l, 50, nextDuration, 1)
				ratio := getMeanMillis(&l) / mean
				sum += ratio / (servers * readings)
				squares += ratio * ratio / (servers * readings)
			}
		}
		noise := math.Sqrt(squares-sum*sum) / sum
		t.Logf("%+v: %.2f of the mean after 300 calls, then %.2f with noise %.2f", mix, early, sum, noise)
		if early < 0.5 || sum < 0.8 || sum > 1.1 || noise > 0.15 {
			t.Errorf("%+v: the latency is biased or too noisy", mix)
		}
	}
}

func TestLatencyClipsAPause(t *testing.T) {
	for _, before := range []int{40, 1000} {
		var l latencyEstimator
		nextDuration := newWorkload(1, 0, 1)
		recordSamples(&l, before, nextDuration, 1)
		recordSamples(&l, 4, nextDuration, 60_000)
		if actual := getMeanMillis(&l); actual > 1.6 {
			t.Errorf("after %d calls of 1 ms and four of a minute, latency = %.2f ms", before, actual)
		}
	}
}

func TestLatencyFollowsAChangeOfSpeed(t *testing.T) {
	var l latencyEstimator
	nextDuration := newWorkload(1, 0, 1)
	recordSamples(&l, 1000, nextDuration, 1)
	recordSamples(&l, 40, nextDuration, 8)
	if actual := getMeanMillis(&l); actual < 4 {
		t.Errorf("40 calls after slowing to 8 ms, latency = %.2f ms", actual)
	}
	recordSamples(&l, 1000, nextDuration, 8)
	recordSamples(&l, 120, nextDuration, 1)
	if actual := getMeanMillis(&l); actual > 1.5 {
		t.Errorf("120 calls after recovering to 1 ms, latency = %.2f ms", actual)
	}
}

func TestLatencyDiscardsAnOutlierFirstCall(t *testing.T) {
	for _, first := range []time.Duration{0, 100 * time.Millisecond} {
		var l latencyEstimator
		l.record(first, 0)
		recordSamples(&l, 100, newWorkload(1, 0, 1), 1)
		if actual := getMeanMillis(&l); actual < 0.7 || actual > 1.6 {
			t.Errorf("after a call of %v and 100 of 1 ms, latency = %.2f ms", first, actual)
		}
	}
}
