package demo

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/usherlb/usher/internal/cli/output"
)

// barWidth keeps a row within 80 columns.
const barWidth = 24

// runDisplay prints the distribution of calls every second, until ctx is done. On a
// terminal each table overwrites the previous one.
func runDisplay(ctx context.Context, out io.Writer, script *faultScript, traffic *loadGenerator) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	erase := ""
	for last := time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		table := *script.statusLine.Load() + "\n" + formatTable(script.backends, time.Since(last), traffic.failureCount.Load())
		last = time.Now()
		fmt.Fprint(out, erase, table)
		if output.IsTerminal(out) {
			erase = fmt.Sprintf("\x1b[%dF\x1b[J", strings.Count(table, "\n"))
		}
	}
}

// formatTable formats and resets the backends' call counts, which cover period.
func formatTable(backends []*backend, period time.Duration, failed int64) string {
	calls, total := make([]float64, len(backends)), 0.0
	for i, b := range backends {
		calls[i] = float64(b.calls.Swap(0))
		total += calls[i]
	}
	var table strings.Builder
	fmt.Fprintln(&table, "BACKEND          CALL TAKES  IN FLIGHT  CALLS/S  SHARE")
	for i, b := range backends {
		share := calls[i] / max(total, 1)
		latency := time.Duration(b.delay.Load()).String()
		if !b.alive.Load() {
			latency = "dead"
		}
		fmt.Fprintf(&table, "%-15s  %10v  %9d  %7.0f  %4.0f%% %s\n", b.address, latency, b.inFlight.Load(),
			calls[i]/period.Seconds(), 100*share, strings.Repeat("█", int(share*barWidth+0.5)))
	}
	fmt.Fprintf(&table, "%.0f calls/s in all; %d failed since the start\n\n", total/period.Seconds(), failed)
	return table.String()
}
