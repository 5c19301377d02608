package cluster

import (
	"testing"
	"time"

	"github.com/usherlb/usher/internal/testutil"
)

func TestLimitGrowsSlowlyOnlyWhileLatencyRises(t *testing.T) {
	for name, test := range map[string]struct {
		getLatency    func(now time.Duration) time.Duration // 0 means no response
		expectedLimit int32
	}{
		"long polls":       {func(time.Duration) time.Duration { return 0 }, 16384},
		"constant latency": {func(time.Duration) time.Duration { return time.Second }, 16384},
		"slower requests follow fast ones": {func(now time.Duration) time.Duration {
			if now == queueTickInterval {
				return time.Millisecond
			}
			return 150 * time.Millisecond
		}, 8192},
		"one worker": {func(now time.Duration) time.Duration { return now }, 256},
	} {
		var controller limitController
		limit := int32(initialLimit)
		for now := queueTickInterval; now <= queueTimeout; now += queueTickInterval {
			if latency := test.getLatency(now); latency > 0 {
				controller.recordLatency(latency)
			}
			limit = controller.updateLimit(limit, now)
		}
		testutil.AssertEqual(t, name, limit, test.expectedLimit)
	}
}
