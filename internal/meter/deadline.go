package meter

import (
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// The fractions are of a call's timeout.
const (
	// A window closes once it spans windowFraction and has minDeadlineSamples.
	windowFraction     = 1.0 / 16
	minDeadlineSamples = 6

	// A window with a call faster than queueFraction shows that there is no queue which threatens a deadline.
	queueFraction = 1.0 / 10

	// The target is the expected latency above which a call is shed. It is below 1 because latencies vary, and a call
	// that expires while it runs wastes capacity. It falls while more than one call in fifty expires.
	minTarget, maxTarget           = 0.65, 0.8
	targetIncrease, targetDecrease = 0.001, 0.05

	// Shedding is ineffective if the throughput falls with the concurrency: by maxThroughputDrop while calls still
	// expire, or by maxIdleThroughputDrop while none does.
	maxThroughputDrop, maxIdleThroughputDrop = 8, 1.6

	// A window in which every call took half of the target confirms the overload. Without one, the overload ends
	// confirmationPeriod timeouts after its start, or overloadMemory timeouts after the last one: a balancer moves
	// load between overloaded servers, so a queue that has just drained often returns at once.
	confirmationPeriod, overloadMemory = 2, 10
)

// deadlineWindow sums consecutive calls of one class that succeeded or expired.
type deadlineWindow struct {
	count, expiredCount float64
	concurrency         float64
	latency             float64 // nanoseconds
	minFraction         float64 // the lowest ratio of latency to timeout
}

func (w deadlineWindow) getMeanConcurrency() float64 { return w.concurrency / w.count }
func (w deadlineWindow) getMeanLatency() float64     { return w.latency / w.count }

// getThroughput returns calls per nanosecond, by Little's law.
func (w deadlineWindow) getThroughput() float64 { return w.concurrency / w.latency }

// deadlinePredictor predicts whether the calls of one class will miss their deadline.
//
// In a saturated server, latency is concurrency divided by a constant throughput. In any other, concurrency says
// nothing about latency. The predictor therefore sheds only after evidence of saturation: latency has doubled in
// proportion to concurrency, or most calls expire at twice the concurrency at which none did.
type deadlinePredictor struct {
	inFlight atomic.Int64 // of this class
	// admissionRate is the bits of a float64: the concurrency limit per nanosecond of timeout, or 0 without overload.
	admissionRate atomic.Uint64

	mu          sync.Mutex // guards the fields below
	window      deadlineWindow
	windowStart time.Duration
	// firstSlowWindow is the start of the current rise in latency; its count is 0 if there is none.
	firstSlowWindow deadlineWindow
	// safeConcurrency is one at which no call expired, or 0 if none is known.
	safeConcurrency float64

	// These are set during overload only.
	target, throughput float64
	// The throughput at the start of the overload, and when a call last expired.
	initialThroughput, expiryThroughput float64
	overloadEndsAt                      float64 // nanoseconds
}

// willExpire reports whether a call that arrives at concurrency is expected to miss its timeout. It is false while
// no call of the class is in flight, so that samples keep arriving.
func (p *deadlinePredictor) willExpire(concurrency int64, timeout time.Duration) bool {
	rate := math.Float64frombits(p.admissionRate.Load())
	return rate > 0 && float64(concurrency) > rate*float64(timeout) && p.inFlight.Load() > 0
}

// record adds a call that succeeded or expired.
func (p *deadlinePredictor) record(s sample) {
	isLocked := p.mu.TryLock()
	if !isLocked {
		return // Under contention there are enough other samples.
	}
	defer p.mu.Unlock()

	concurrency := float64(s.concurrency)
	if limit := p.target * p.throughput * float64(s.timeout); s.isExpired && limit > 0 {
		// Its latency is cut off at the timeout, so its whole concurrency would overstate the throughput.
		concurrency = min(concurrency, limit)
	}
	w := &p.window
	latency, timeout := float64(max(min(s.latency, s.timeout), 1)), float64(s.timeout)
	if w.count == 0 {
		p.windowStart, w.minFraction = s.endedAt, 1
	}
	w.count++
	w.concurrency += concurrency
	w.latency += latency
	w.minFraction = min(w.minFraction, latency/timeout)
	if s.isExpired {
		w.expiredCount++
	}
	if w.count < minDeadlineSamples || float64(s.endedAt-p.windowStart) < windowFraction*timeout {
		return
	}
	if p.target == 0 {
		p.detectOverload(*w, float64(s.endedAt), timeout)
	} else {
		p.trackOverload(*w, float64(s.endedAt), timeout)
	}
	p.admissionRate.Store(math.Float64bits(p.target * p.throughput))
	*w = deadlineWindow{}
}

func (p *deadlinePredictor) detectOverload(w deadlineWindow, now, timeout float64) {
	concurrency := w.getMeanConcurrency()
	hasQueue := w.minFraction >= queueFraction
	if w.expiredCount == 0 && (!hasQueue || p.safeConcurrency == 0 || concurrency < p.safeConcurrency) {
		p.safeConcurrency = concurrency
	}
	if !hasQueue {
		p.firstSlowWindow = deadlineWindow{}
		return
	}

	// A change of throughput shows a change of service time or of parallelism, not a queue.
	const maxThroughputChange = 1.4
	change := w.getThroughput() / p.firstSlowWindow.getThroughput()
	if p.firstSlowWindow.count == 0 || change > maxThroughputChange || change < 1/maxThroughputChange {
		p.firstSlowWindow = w
	}
	isQueueGrowing := w.getMeanLatency() >= 2*p.firstSlowWindow.getMeanLatency()
	isExpiring := w.expiredCount > w.count/2 && p.safeConcurrency > 0 && concurrency >= 2*p.safeConcurrency
	if isQueueGrowing || isExpiring {
		p.target, p.throughput, p.overloadEndsAt = maxTarget, w.getThroughput(), now+confirmationPeriod*timeout
		p.initialThroughput, p.expiryThroughput = p.throughput, p.throughput
	}
}

func (p *deadlinePredictor) trackOverload(w deadlineWindow, now, timeout float64) {
	const smoothing = 0.2
	isSaturated := w.minFraction >= p.target/2
	if isSaturated {
		p.overloadEndsAt = now + overloadMemory*timeout
	}
	// Below saturation the throughput is only a lower bound of the capacity.
	if isSaturated || w.expiredCount > 0 || w.getThroughput() > p.throughput {
		p.throughput += (w.getThroughput() - p.throughput) * smoothing
	}
	p.target += targetIncrease - targetDecrease*w.expiredCount/w.count
	p.target = min(max(p.target, minTarget), maxTarget)
	if w.expiredCount > 0 {
		p.expiryThroughput = p.throughput
	}

	isIneffective := p.throughput < p.initialThroughput/maxThroughputDrop
	if isIneffective {
		p.safeConcurrency = 0
	}
	isUnnecessary := p.throughput < p.expiryThroughput/maxIdleThroughputDrop || now >= p.overloadEndsAt
	if isIneffective || isUnnecessary {
		p.target, p.firstSlowWindow = 0, deadlineWindow{}
	}
}
