package proxy

import "github.com/usherlb/usher/gateway/internal/stream"

// maxUnansweredBytes is about the most that an unanswered request buffers: a flow-control window, and a copy for retries.
const maxUnansweredBytes = stream.InitialWindow + maxRetryBodyBytes

// exceedsServiceShare reports whether the request's service must leave the remaining capacity to the others.
// freeCount is the number of requests that the gateway could admit after this one.
//
// Only unanswered requests count, so open streams and WebSockets do not. The share shrinks with the free
// capacity, so that some remains however many services hang: one takes 3/4 of the limit, and the next 3/4 of the rest.
func (x *exchange) exceedsServiceShare(freeCount int64) bool {
	return x.cluster().Counters().Unanswered.Load() > 3*freeCount || x.exceedsMemoryShare()
}

// exceedsMemoryShare reports whether memory is short, and the unanswered requests of the request's service
// are a likely cause: they are a quarter of all, and could hold an eighth of the budget.
func (x *exchange) exceedsMemoryShare() bool {
	p := x.conn.proxy
	if !p.connManager.AboveSoftLimit() {
		return false
	}
	count := x.cluster().Counters().Unanswered.Load()
	return 4*count >= p.unansweredCount.Load() && count*maxUnansweredBytes >= p.connManager.Limits.MaxBufferBytes/8
}

// setUnanswered adds the request to its service's unanswered requests, or removes it.
func (x *exchange) setUnanswered(isUnanswered bool) {
	if x.isUnanswered == isUnanswered {
		return
	}
	x.isUnanswered = isUnanswered
	delta := int64(-1)
	if isUnanswered {
		delta = 1
	}
	x.cluster().Counters().Unanswered.Add(delta)
	x.conn.proxy.unansweredCount.Add(delta)
}

// rejectRequest refuses a request, which has no attempt, because of its service's limits.
func (x *exchange) rejectRequest(reason string) {
	x.cluster().Counters().RecordRejection(x.conn.shardIndex)
	x.sendLocalReply(&stream.StatusError{Status: 503, Reason: reason})
}
