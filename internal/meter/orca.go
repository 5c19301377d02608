package meter

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/usherlb/usher/loadreport"
)

const (
	// ORCAInterval is how often the ORCA report changes.
	ORCAInterval = 100 * time.Millisecond
	// orcaReportInterval bounds the rate of per-call reports on fast calls.
	orcaReportInterval = 10 * time.Millisecond
	// unknownLatency is assumed for a server whose calls have all failed.
	unknownLatency = time.Second
	// maxORCAErrorRate keeps a failing server's weight positive, so that clients notice its recovery.
	maxORCAErrorRate = 0.9
	// minORCARate keeps an idle server's report valid: clients ignore one without a rate.
	minORCARate = 0.01
	// orcaTimeConstant is that of the report's moving means. All clients act on the same report for up to a second, so
	// a report that followed the load closely would make them oscillate.
	orcaTimeConstant = 5 * time.Second
)

// orcaReporter derives ORCA reports from a loadRecorder on demand.
type orcaReporter struct {
	lastAttachedAt atomic.Int64

	mu              sync.Mutex // guards the fields below
	report          loadreport.ORCAReport
	updatedAt       time.Duration
	completionCount uint64 // at updatedAt
	rate, logCost   float64
}

// BuildORCAReport returns the load for stock weighted_round_robin, whose weight is RPS ÷ Utilization (gRFC A58).
// Utilization is RPS times the cube root of the pool's cost, so the weight ranks servers as the pool does, and is
// inversely proportional to latency. The report is zero until a call has ended.
func (m *Meter) BuildORCAReport() loadreport.ORCAReport {
	o := &m.orca
	o.mu.Lock()
	defer o.mu.Unlock()
	now := m.recorder.now()
	elapsed := now - o.updatedAt
	isFirst := o.report == loadreport.ORCAReport{}
	if elapsed < ORCAInterval && !isFirst {
		return o.report
	}
	load := m.recorder.buildReport(now)
	if load.Latency == 0 && load.ErrorRate == 0 {
		return o.report
	}
	if load.Latency == 0 {
		load.Latency = unknownLatency
	}

	alpha := -math.Expm1(-float64(elapsed) / float64(orcaTimeConstant))
	if isFirst {
		alpha = 1
	}
	completionCount := m.recorder.completionCount.Load()
	o.rate += (float64(completionCount-o.completionCount)/max(elapsed, time.Microsecond).Seconds() - o.rate) * alpha
	o.logCost += (math.Log(load.Latency.Seconds()*math.Cbrt(float64(load.InFlight+1))) - o.logCost) * alpha
	o.updatedAt, o.completionCount = now, completionCount

	rate := max(o.rate, minORCARate)
	cost := math.Exp(o.logCost) / math.Pow(1-min(load.ErrorRate, maxORCAErrorRate), 4.0/3)
	o.report = loadreport.ORCAReport{Utilization: rate * cost, RPS: rate, EPS: rate * load.ErrorRate}
	return o.report
}
