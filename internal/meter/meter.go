// Package meter measures a server's load and decides which calls to admit, independently of the transport.
// No method blocks, and the package starts no goroutine.
package meter

import (
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/usherlb/usher/loadreport"
)

// The errors with which Admit sheds a call. Their text is meant for the client.
var (
	ErrDeadline = errors.New("the server is overloaded: the call would miss its deadline")
	ErrLimit    = errors.New("the server is overloaded: it is at its concurrency limit")
)

// fullLatencyFactor multiplies the latency that a server reports at its concurrency limit. The limit keeps the true
// latency low, so clients would otherwise prefer a server that sheds their calls to a slower one that has room.
const fullLatencyFactor = 8

// Meter measures and limits the calls of one server. It is safe for concurrent use.
type Meter struct {
	recorder *loadRecorder
	limit    Limit
	adaptive *adaptiveLimiter // nil unless limit is AdaptiveLimit
	orca     orcaReporter
	classes  classTable

	deadlineShedCount, limitShedCount atomic.Uint64
}

// New returns a meter that enforces limit.
func New(limit Limit) *Meter {
	m := &Meter{recorder: newLoadRecorder(), limit: limit}
	if limit == AdaptiveLimit {
		m.adaptive = new(adaptiveLimiter)
	}
	return m
}

// IsInfrastructure reports whether name, a gRPC service or a full method name, belongs to health checking,
// reflection, channelz, ORCA or Usher. Such calls are neither measured nor shed.
func IsInfrastructure(name string) bool {
	name = strings.TrimPrefix(name, "/")
	for _, prefix := range [...]string{"grpc.health.", "grpc.reflection.", "grpc.channelz.", "usher.v1.", "xds.service.orca."} {
		if strings.HasPrefix(name, prefix) {
			return true
		}
	}
	return false
}

// IsHealthCheck reports whether path, a URL path, is infrastructure or has a conventional name of a health check.
func IsHealthCheck(path string) bool {
	for range 2 { // the last two segments, for paths such as /actuator/health/liveness
		parent, segment, _ := strings.CutLast(path, "/")
		switch segment {
		case "health", "healthz", "healthcheck", "healthy", "livez", "readyz", "ready", "ping":
			return true
		}
		if IsInfrastructure(segment) {
			return true
		}
		path = parent
	}
	return false
}

// Admit begins a call to path, a gRPC method or a URL path without its query, whose deadline is timeout from now.
// It sheds the call with ErrDeadline or ErrLimit; otherwise the caller must call End. It does not retain path.
func (m *Meter) Admit(path string, timeout time.Duration) (Call, error) {
	if timeout <= 0 {
		m.deadlineShedCount.Add(1)
		return Call{}, ErrDeadline
	}
	call := m.BeginCall()
	if limit := m.getLimit(); limit > 0 && call.concurrency > limit {
		m.recorder.calls.Add(-1)
		m.limitShedCount.Add(1)
		return Call{}, ErrLimit
	}
	if timeout == NoTimeout {
		return call, nil
	}
	call.timeout, call.predictor = timeout, m.classes.getPredictor(path, timeout)
	if call.predictor.willExpire(call.concurrency, timeout) {
		m.recorder.calls.Add(-1)
		m.deadlineShedCount.Add(1)
		return Call{}, ErrDeadline
	}
	call.predictor.inFlight.Add(1)
	return call, nil
}

// getLimit returns the concurrency limit in force, or 0.
func (m *Meter) getLimit() int64 {
	if m.adaptive != nil {
		return m.adaptive.limit.Load()
	}
	return int64(m.limit)
}

// BeginCall begins a call that must not be shed. The caller must call End.
func (m *Meter) BeginCall() Call {
	return Call{meter: m, startedAt: m.recorder.now(), timeout: NoTimeout, concurrency: m.recorder.calls.Add(1)}
}

// BeginStream begins a stream, which is never shed and does not count toward the limit. The caller must call End.
func (m *Meter) BeginStream() Call {
	m.recorder.streams.Add(1)
	return Call{meter: m, startedAt: m.recorder.now(), isStream: true}
}

// CountInFlight returns the number of calls and streams that have not ended.
func (m *Meter) CountInFlight() int { return m.recorder.countInFlight() }

// BuildReport returns the current load, for clients.
func (m *Meter) BuildReport() loadreport.Report {
	report := m.recorder.buildReport(m.recorder.now())
	if limit := m.getLimit(); limit > 0 && m.recorder.calls.Load() >= limit {
		report.Latency *= fullLatencyFactor
	}
	return report
}

// Stats is a snapshot of a Meter's counters.
type Stats struct {
	// Calls and Streams are the numbers in flight.
	Calls, Streams int
	// Latency and ErrorRate are those of the load report, without the factor that applies at the limit.
	Latency   time.Duration
	ErrorRate float64
	// DeadlineSheds and LimitSheds count the calls that were shed with ErrDeadline and with ErrLimit.
	DeadlineSheds, LimitSheds uint64
	// ConcurrencyLimit is the limit in force, or 0 if there is none.
	ConcurrencyLimit int
}

// Stats returns the current counters.
func (m *Meter) Stats() Stats {
	report := m.recorder.buildReport(m.recorder.now())
	return Stats{
		Latency: report.Latency, ErrorRate: report.ErrorRate,
		Calls: int(m.recorder.calls.Load()), Streams: int(m.recorder.streams.Load()),
		DeadlineSheds: m.deadlineShedCount.Load(), LimitSheds: m.limitShedCount.Load(),
		ConcurrencyLimit: int(m.getLimit()),
	}
}
