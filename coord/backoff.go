package coord

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/usherlb/usher/internal/backoff"
)

var conflictPolicy = backoff.Policy{Initial: time.Millisecond, Max: 256 * time.Millisecond}

// backOff sleeps for a random delay, whose limit grows eightfold with each of conflictCount consecutive
// conflicts. If all clients retried immediately, each success would cost one failed write per client.
func backOff(ctx context.Context, conflictCount int) {
	select {
	case <-time.After(rand.N(conflictPolicy.Delay(3 * conflictCount))):
	case <-ctx.Done(): // The next request reports it.
	}
}
