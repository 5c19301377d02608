// Package backoff computes exponentially increasing delays.
package backoff

import (
	"math/rand/v2"
	"time"
)

// Policy is a delay that starts at Initial and doubles with each retry, up to Max.
type Policy struct{ Initial, Max time.Duration }

// Delay returns the delay after retryCount earlier retries.
func (p Policy) Delay(retryCount int) time.Duration {
	if p.Initial > p.Max>>retryCount {
		return p.Max
	}
	return p.Initial << retryCount
}

// Next returns the delay that follows previous, which is 0 before the first.
func (p Policy) Next(previous time.Duration) time.Duration {
	return min(max(2*previous, p.Initial), p.Max)
}

// Jitter returns a random duration from a quarter of delay up to delay, so that clients do not retry in step.
func Jitter(delay time.Duration) time.Duration {
	return delay/4 + rand.N(delay-delay/4+1)
}
