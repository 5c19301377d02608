package proxy

import (
	"errors"
	"math"

	"github.com/usherlb/usher/gateway/internal/stream"
)

const (
	// maxAttempts bounds the attempts of one request, excluding the retries that Route.Retries allows.
	maxAttempts = 5
	// defaultRetries applies if Route.Retries is nil (RFC 9110, 9.2.2).
	defaultRetries = 1
)

// hasAttemptLeft reports whether an uncommitted request may be sent again after an attempt that no upstream processed.
func (x *exchange) hasAttemptLeft() bool {
	return x.info.AttemptCount-x.upstream.request.retryCount < maxAttempts && x.info.AttemptCount < math.MaxUint8
}

// hasRetryLeft reports whether an uncommitted request may be sent again after an attempt that an upstream may have processed.
func (x *exchange) hasRetryLeft() bool {
	maxRetries := defaultRetries
	if x.route.Retries != nil {
		maxRetries = *x.route.Retries
	}
	request := x.upstream.request
	return int(request.retryCount) < maxRetries && x.info.AttemptCount < math.MaxUint8 && isIdempotent(request.headers().Method)
}

// reserveRetry reports whether the request is sent again after an attempt failed for reason. Unless the
// attempt was unprocessed, it counts the retry against the route's limit and the cluster's retry budget.
func (x *exchange) reserveRetry(reason stream.ResetReason) bool {
	if x.upstream.isCommitted() {
		return false
	}
	if reason.Unprocessed {
		return x.hasAttemptLeft()
	}
	_, isMalformedResponse := errors.AsType[*stream.StatusError](reason.Err) // A retry would get the same response.
	if isMalformedResponse || !x.hasRetryLeft() {
		return false
	}
	x.upstream.request.retryCount++
	return x.cluster().TakeRetryToken()
}

// isIdempotent reports whether method is idempotent (RFC 9110, 9.2.2).
func isIdempotent(method string) bool {
	switch method {
	case "GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE":
		return true
	}
	return false
}
