package hedge

import "time"

// Attempt is a call's first attempt. pool.PickResult implements it.
type Attempt interface {
	// ProbeEndpoint sends a probe, and returns the delay after which IsSuspect has the result.
	ProbeEndpoint() (delay time.Duration, ok bool)
	// IsSuspect reports whether the endpoint is probably paused.
	IsSuspect() bool
}

// Action is the result of Call.Advance.
type Action uint8

const (
	// Stop means that the call gets no hedge.
	Stop Action = iota
	// Wait means that Advance must be called again after the returned duration.
	Wait
	// Send means that the hedge must be sent to another endpoint, or else returned with Call.Refund.
	Send
)

type callState uint8

const (
	finished callState = iota
	awaitingProbe
	awaitingHedge
)

// Call is the hedging schedule of one call. It is not safe for concurrent use.
type Call struct {
	controller *Controller
	estimator  *estimator
	delays     delays
	state      callState
}

// GetInitialWait returns the time from the start of the call to the first Advance. ok is false if the call gets no
// hedge, for lack of latency samples or of budget, and so needs no timer.
func (c *Call) GetInitialWait() (wait time.Duration, ok bool) {
	return c.delays.probe, c.state != finished && c.controller.hedgeBalance.Load() >= attemptCost
}

// Advance returns the next action for a call that is unanswered after elapsed. It returns Send once at most, and
// never blocks.
func (c *Call) Advance(elapsed time.Duration, attempt Attempt) (action Action, wait time.Duration) {
	if c.state == finished {
		return Stop, 0
	}
	veryLate := c.delays.hedge * 3 / 2
	isUrgent := elapsed >= veryLate || attempt.IsSuspect()
	if isUrgent || elapsed >= c.delays.hedge {
		floor := int64(hedgeReserve)
		if isUrgent {
			floor = 0
		}
		isAllowed := withdraw(&c.controller.hedgeBalance, floor)
		if isAllowed {
			c.state = finished
			return Send, 0
		}
	}
	if isUrgent {
		c.state = finished
		return Stop, 0
	}

	wait = c.delays.hedge - elapsed
	if wait <= 0 {
		wait = veryLate - elapsed
	}
	if c.state == awaitingProbe {
		c.state = awaitingHedge
		probeDelay, isSent := attempt.ProbeEndpoint()
		if isSent {
			wait = min(wait, probeDelay)
		}
	}
	return Wait, wait
}

// Refund returns to the budget a hedge that Advance allowed but that was not sent.
func (c *Call) Refund() { deposit(&c.controller.hedgeBalance, attemptCost, maxHedgeBalance) }

// RecordSuccess records the time from the start of the call to its response, from either attempt, and adds to the
// hedge budget. Do not call it for a call that was shed, timed out, was canceled or ended with a server error.
func (c *Call) RecordSuccess(latency time.Duration) {
	c.estimator.record(latency)
	deposit(&c.controller.hedgeBalance, hedgePercent, maxHedgeBalance)
}
