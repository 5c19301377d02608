//go:build linux

package main

import (
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/usherlb/usher/bench/internal/stats"
)

const notApplicable = "–"

// comparison is a scenario's results, with one row per policy.
type comparison struct {
	scenario
	warmUp time.Duration
	rows   []row
}

type row struct {
	policy  policy
	results []result
}

func toMilliseconds(d time.Duration) float64 { return d.Seconds() * 1e3 }

func (r result) p50Millis() float64            { return toMilliseconds(r.p50) }
func (r result) p99Millis() float64            { return toMilliseconds(r.p99) }
func (r result) p999Millis() float64           { return toMilliseconds(r.p999) }
func (r result) successP99Millis() float64     { return toMilliseconds(r.successP99) }
func (r result) goodputRatio() float64         { return r.goodput }
func (r result) extraCallPercent() float64     { return 100 * r.extraCalls }
func (r result) serviceTimeP99Millis() float64 { return toMilliseconds(r.serviceTimeP99) }
func (r result) ratioToServiceTime() float64   { return float64(r.p99) / float64(r.serviceTimeP99) }
func (r result) errorPercent() float64         { return 100 * float64(r.errorCount) / float64(r.callCount) }
func (r result) probesPerCall() float64        { return float64(r.probeCount) / float64(r.callCount) }
func (r result) cpuMicros() float64            { return r.cpu.Seconds() * 1e6 / float64(r.callCount) }
func (r result) rate() float64                 { return float64(r.callCount) / r.elapsed.Seconds() }
func (r result) busyPercent() float64 {
	return 100 * r.cpu.Seconds() / r.elapsed.Seconds() / float64(runtime.NumCPU())
}

func (c comparison) String() string {
	if c.kind == noOp {
		return fmt.Sprintf("\n### %s\n\n%s: %d callers in a closed loop, %d servers.\n\n%s", c.name, c.title, noOpCallers, c.serverCount, c.buildCostTable())
	}
	return fmt.Sprintf("\n### %s\n\n%s. Clients: %d; servers × slots: %d × %d; mean service time: %v; handler CPU: %v; calls/s: %.0f (%.0f%% of capacity); warm-up: %v. "+
		"Service time alone has a p99 of %s ms.\n\n%s",
		c.name, c.title, c.clientCount, c.serverCount, c.slotCount, c.meanServiceTime, c.handlerCPU, c.getCallRate(), 100*c.utilisation, c.warmUp, stats.Format(c.getServiceTimeP99()), c.buildLatencyTable())
}

func (c comparison) getServiceTimeP99() float64 {
	return stats.Collect(c.rows[0].results, result.serviceTimeP99Millis).Median()
}

func (c comparison) buildLatencyTable() stats.Table {
	table := stats.Table{{
		"Policy", "p50 ms", "p99 ms", "p99.9 ms", "p99 ÷ best peer", "p99 ÷ service time", "Errors %", "Goodput ÷ capacity", "p99 of successes ms",
		"Extra calls %", "Sheds", "Probes/call", "CPU µs/call", "CPU ÷ round_robin", "Cores busy %", "Peak MiB",
	}}
	for _, r := range c.rows {
		table = append(table, []string{
			r.policy.name, r.formatMedian(result.p50Millis), r.formatRange(result.p99Millis), r.formatRange(result.p999Millis),
			c.formatRatio(r, result.p99Millis, policy.isStockPeer), r.formatMedian(result.ratioToServiceTime), r.formatRange(result.errorPercent),
			r.formatMedian(result.goodputRatio), r.formatMedian(result.successP99Millis), r.formatMedian(result.extraCallPercent), r.formatShedCount(),
			r.formatProbesPerCall(), r.formatMedian(result.cpuMicros), c.formatRatio(r, result.cpuMicros, policy.isRoundRobin),
			r.formatMedian(result.busyPercent), r.formatPeakMemory(),
		})
	}
	return table
}

func (c comparison) buildCostTable() stats.Table {
	table := stats.Table{{"Policy", "CPU µs/call", "÷ round_robin", "Calls/s", "Probes/call", "Cores busy %"}}
	for _, r := range c.rows {
		table = append(table, []string{
			r.policy.name, r.formatRange(result.cpuMicros), c.formatRatio(r, result.cpuMicros, policy.isRoundRobin),
			r.formatRange(result.rate), r.formatMedian(result.probesPerCall), r.formatMedian(result.busyPercent),
		})
	}
	return table
}

// formatRatio divides the median of r's metric by the lowest median among the policies that satisfy isBaseline.
func (c comparison) formatRatio(r row, metric func(result) float64, isBaseline func(policy) bool) string {
	var peers []float64
	for _, peer := range c.rows {
		if isBaseline(peer.policy) {
			peers = append(peers, stats.Collect(peer.results, metric).Median())
		}
	}
	if len(peers) == 0 {
		return notApplicable
	}
	return stats.Format(stats.Collect(r.results, metric).Median() / slices.Min(peers))
}

func (r row) formatProbesPerCall() string {
	if r.policy.sidecar { // The sidecars answer probes in their own processes.
		return notApplicable
	}
	return r.formatMedian(result.probesPerCall)
}

func (r row) formatPeakMemory() string {
	if r.results[0].peakBytes == 0 {
		return notApplicable
	}
	return r.formatMedian(func(r result) float64 { return float64(r.peakBytes) / (1 << 20) })
}

// formatShedCount returns the sum over all runs, since a median would hide a rare shed.
func (r row) formatShedCount() string {
	if r.policy.sidecar { // A call that a sidecar sheds never reaches this process.
		return notApplicable
	}
	var total int64
	for _, result := range r.results {
		total += result.shedCount
	}
	return strconv.FormatInt(total, 10)
}

func (r row) formatRange(metric func(result) float64) string {
	return stats.Collect(r.results, metric).String()
}

func (r row) formatMedian(metric func(result) float64) string {
	return stats.Format(stats.Collect(r.results, metric).Median())
}
