package zoo

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/usherlb/usher/internal/backoff"
)

var retryPolicy = backoff.Policy{Initial: 20 * time.Millisecond, Max: time.Second}

// retryBackoff holds the exponential backoff of one operation. The zero value is ready for use.
type retryBackoff struct{ delay time.Duration }

// nextDelay returns the delay before the next retry.
func (b *retryBackoff) nextDelay() time.Duration {
	b.delay = retryPolicy.Next(b.delay)
	return applyJitter(b.delay)
}

// wait sleeps for the next delay, or until ctx ends.
func (b *retryBackoff) wait(ctx context.Context) {
	select {
	case <-time.After(b.nextDelay()):
	case <-ctx.Done():
	}
}

// applyJitter returns a random duration between delay/2 and delay, which desynchronizes clients.
func applyJitter(delay time.Duration) time.Duration { return delay - rand.N(delay/2) }
