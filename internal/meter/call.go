package meter

import (
	"net/http"
	"time"
)

// Outcome is how a call ended.
type Outcome uint8

const (
	// Succeeded is gRPC's OK, or an HTTP status below 400.
	Succeeded Outcome = iota
	// ClientError is any other status that does not count toward the server's error rate.
	ClientError
	// ServerError is a status for which loadreport.IsServerError is true, an HTTP 5xx status, or a panic.
	ServerError
	// Canceled is a call that the client abandoned.
	Canceled
)

// ClassifyHTTPStatus returns the outcome of a request that was answered with status.
func ClassifyHTTPStatus(status int) Outcome {
	switch {
	case status >= http.StatusInternalServerError:
		return ServerError
	case status >= http.StatusBadRequest:
		return ClientError
	default:
		return Succeeded
	}
}

// Call is an admitted call or a stream. It is not safe for concurrent use.
type Call struct {
	meter       *Meter
	startedAt   time.Duration
	timeout     time.Duration
	concurrency int64              // the calls in flight at admission, this one included
	predictor   *deadlinePredictor // nil without a deadline, and for a stream
	isStream    bool
}

// sample is an ended call, as overload control sees it.
type sample struct {
	endedAt, latency, timeout time.Duration
	concurrency               int64
	isExpired                 bool
}

// MarkStreaming counts the call as a stream from now on, so its duration is not a latency. It is idempotent.
func (c *Call) MarkStreaming() {
	if c.isStream {
		return
	}
	c.isStream = true
	c.meter.recorder.calls.Add(-1)
	c.meter.recorder.streams.Add(1)
	if c.predictor != nil {
		c.predictor.inFlight.Add(-1)
		c.predictor = nil
	}
}

// End records the end of the call, and reports whether its response is due a load report: fast calls share one.
// It must be called exactly once.
func (c *Call) End(outcome Outcome) (isReportDue bool) {
	recorder := c.meter.recorder
	now := recorder.now()
	if c.isStream {
		recorder.streams.Add(-1)
	} else {
		recorder.calls.Add(-1)
		c.recordSample(now, outcome)
	}
	if outcome == Canceled {
		// The duration is a lower bound. Without it, a slow server whose calls lose to their hedges would look fast.
		if mean := recorder.latency.getMean(); !c.isStream && mean > 0 && now-c.startedAt > mean {
			recorder.recordLatency(c.startedAt, now)
		}
		return false
	}
	if outcome == Succeeded && !c.isStream {
		recorder.recordLatency(c.startedAt, now)
	}
	recorder.recordCompletion(now, outcome == ServerError)
	if outcome == ServerError {
		return true
	}
	return recorder.acquireReportSlot(now, now-c.startedAt)
}

// IsORCAReportDue reports whether a response that is due a load report is due an ORCA report too. Calls share one
// per orcaReportInterval, unless they took that long.
func (c *Call) IsORCAReportDue() bool {
	now, last := c.meter.recorder.now(), &c.meter.orca.lastAttachedAt
	if now-c.startedAt < orcaReportInterval && now-time.Duration(last.Load()) < orcaReportInterval {
		return false
	}
	last.Store(int64(now))
	return true
}

// recordSample passes the ended call to overload control.
func (c *Call) recordSample(now time.Duration, outcome Outcome) {
	s := sample{endedAt: now, latency: now - c.startedAt, timeout: c.timeout, concurrency: c.concurrency}
	// The client's timer starts earlier, so an expired call often arrives as a cancellation just before the deadline.
	s.isExpired = s.latency >= s.timeout || outcome != Succeeded && s.latency >= s.timeout-s.timeout/10
	if c.predictor != nil {
		c.predictor.inFlight.Add(-1)
		if s.isExpired || outcome == Succeeded {
			c.predictor.record(s)
		}
	}
	m := c.meter
	if m.adaptive != nil && (s.isExpired || outcome != Canceled) {
		m.adaptive.record(s, limiterCounters{m.recorder.calls.Load(), m.deadlineShedCount.Load(), m.limitShedCount.Load()})
	}
}
