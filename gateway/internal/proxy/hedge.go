package proxy

import (
	"strings"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/usherlb/usher/gateway/internal/accesslog"
	"github.com/usherlb/usher/gateway/internal/netio"
	"github.com/usherlb/usher/gateway/internal/streaminfo"
	"github.com/usherlb/usher/internal/hedge"
	"github.com/usherlb/usher/internal/pool"
)

// hedgeSchedule times the hedge of a request that is safe to run twice. The mutex of its exchange guards it.
type hedgeSchedule struct {
	call hedge.Call
	// method is the gRPC method, or "" for another request.
	method string
	// startedAt is when the first attempt began, and latency the time from then to the response headers.
	startedAt, latency time.Duration
	timer              *time.Timer // nil unless a hedge may still be sent
	attempt            *attempt    // nil until the hedge has been sent
}

// stopTimer accepts a nil s.
func (s *hedgeSchedule) stopTimer() {
	if s != nil && s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
}

// getHedgeKey reports whether the request is marked as safe to run twice and is not known to
// be a stream. Requests with the same key share a latency estimate. The first attempt has started.
func (x *exchange) getHedgeKey() (key string, mayHedge bool) {
	hedging, headers := x.cluster().Hedging(), x.upstream.request.attemptFiltering.Headers.View()
	if x.route.Hedge != nil {
		key, mayHedge = x.route.Pattern, *x.route.Hedge
	} else {
		key, mayHedge = hedging.MatchPrefix(headers.Path)
	}
	switch {
	case !mayHedge || x.isUpgrade:
		return "", false
	case x.isGRPC:
		return headers.Path, !hedging.IsStreaming(headers.Path)
	}
	return key, !strings.Contains(strings.ToLower(headers.Join("accept", ",")), "text/event-stream")
}

// scheduleHedge starts the schedule of a request whose first attempt has just started, if it may be hedged.
func (x *exchange) scheduleHedge() {
	key, mayHedge := x.getHedgeKey()
	if !mayHedge {
		return
	}
	s := &hedgeSchedule{call: x.cluster().Hedging().StartCall(key, 0), startedAt: netio.Now()}
	if x.isGRPC {
		s.method = accesslog.TruncateField(key)
	}
	x.upstream.hedge = s
	if wait, isPossible := s.call.GetInitialWait(); isPossible {
		s.timer = time.AfterFunc(wait, x.onHedgeTimer)
	}
}

func (x *exchange) onHedgeTimer() {
	x.mu.Lock()
	defer x.mu.Unlock()
	u := &x.upstream
	s, first := u.hedge, &u.firstAttempt
	isUnary := x.isRequestComplete && (!x.isGRPC || !first.requestBody.hasMultipleMessages())
	if s.timer == nil || u.active != first || !isUnary {
		return
	}
	action, wait := s.call.Advance(netio.Now()-s.startedAt, first.pick)
	switch action {
	case hedge.Wait:
		s.timer.Reset(wait)
	case hedge.Send:
		x.sendHedge()
	case hedge.Stop:
	}
}

func (x *exchange) sendHedge() {
	s, request := x.upstream.hedge, x.upstream.request
	isStarted := x.startConcurrentAttempt(roleHedge)
	if !isStarted {
		s.call.Refund()
		return
	}
	s.attempt, x.info.Hedge = request.concurrent, streaminfo.HedgeLost
	request.retryCount++ // The hedge takes the place of a retry.
}

// recordResponseStart records that the exchange has committed to the response of a.
func (x *exchange) recordResponseStart(a *attempt) {
	s := x.upstream.hedge
	if s == nil {
		return
	}
	s.latency = netio.Now() - s.startedAt
	if a == s.attempt {
		x.info.Hedge = streaminfo.HedgeWon
	}
}

// recordHedgeSample learns from a, which has ended with a complete response. A gRPC method that
// streams gives no latency samples, and so is not hedged even before it is known to stream.
func (x *exchange) recordHedgeSample(a *attempt) {
	s := x.upstream.hedge
	if s == nil {
		return
	}
	switch outcome := a.doneInfo.Outcome; {
	case x.isGRPC && a.doneInfo.Streamed:
		x.cluster().Hedging().MarkStreaming(s.method)
	case outcome == pool.Succeeded, outcome == pool.ClientError && a.grpcCode != codes.DeadlineExceeded:
		s.call.RecordSuccess(s.latency)
	}
}
