package h2

import (
	"time"

	"golang.org/x/net/http2"
)

// A peer may send floodBurst frames that carry no payload, and then floodRate per
// second, plus two for each HEADERS or DATA frame that it is sent: gRPC peers
// respond to data with pings, to size their windows. The burst is enlarged so that a
// lagging client can open and cancel all of its streams burstPerStream times.
const (
	floodBurst     = 2000
	burstPerStream = 4
	floodRate      = 500
)

// floodLimiter is a token bucket against control-frame floods. It starts full.
type floodLimiter struct {
	usedTokens int
	refilledAt time.Duration
}

// countControlFrame takes a token for a frame that carries no payload, and returns a connError if none is left.
func (c *conn) countControlFrame() error {
	limiter, burst := &c.floodLimiter, floodBurst+burstPerStream*min(c.manager.Limits.MaxConcurrentStreams, maxUpstreamStreams)
	limiter.usedTokens++
	if limiter.usedTokens <= burst {
		return nil
	}
	c.out.Lock()
	earned := 2 * c.payloadFrameCount
	c.payloadFrameCount = 0
	c.out.Unlock()
	ticks := (c.now - limiter.refilledAt) / (time.Second / floodRate)
	limiter.refilledAt += ticks * (time.Second / floodRate)
	limiter.usedTokens = max(limiter.usedTokens-earned-int(min(ticks, time.Duration(burst))), 0)
	if limiter.usedTokens > burst {
		return connError{http2.ErrCodeEnhanceYourCalm, "too many resets, pings, settings or empty frames"}
	}
	return nil
}

// countIfDownstream is countControlFrame for frames that an upstream legitimately sends whenever many requests fail or are cancelled.
func (c *conn) countIfDownstream() error {
	if c.upstream != nil {
		return nil
	}
	return c.countControlFrame()
}

// rejectStream resets a stream on which the peer violated the protocol. That frees a
// concurrency slot as the client's own reset would, so it counts equally toward the flood limit.
func (c *conn) rejectStream(id uint32, code http2.ErrCode, err error) error {
	c.failStream(id, code, err)
	return c.countIfDownstream()
}
