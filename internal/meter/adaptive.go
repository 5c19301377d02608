package meter

import (
	"math"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A window closes once it spans limitWindow and has minLimitSamples.
	limitWindow     = 200 * time.Millisecond
	minLimitSamples = 12

	// The limit is limitFactor times the server's parallelism, so a call waits about as long as it runs.
	limitFactor      = 2.2
	minAdaptiveLimit = 3

	// There is a queue if more than queueFactor times the parallelism plus queueSlack calls are in flight.
	queueFactor, queueSlack = 4, 16

	// A queue is overload rather than a burst if it has grown for growthWindowCount windows and takes maxQueueDelay
	// to drain, or if it has lasted for maxQueueAge.
	growthWindowCount = 4
	maxQueueDelay     = 500 * time.Millisecond
	maxQueueAge       = 5 * time.Second

	// A window's demand is its arrival rate divided by the throughput. The window is overloaded if that exceeds
	// overloadDemand. The limit is relaxed while the moving mean, of values up to maxDemand, is below 1.
	overloadDemand, maxDemand = 1.2, 2

	// A relaxed limit is lifted after overloadMemoryPeriod, because a balancer moves load between overloaded servers.
	overloadMemoryPeriod = 5 * time.Second

	// The limit falls to at least maxLimitDecrease of its value per window, so that the profile is updated on the way.
	maxLimitDecrease = 0.7

	// Under the limit every call waits. So after remeasureInterval overloaded windows the limit is half of the
	// parallelism for one window, in which calls show their service time. The interval is shortRemeasureInterval at
	// first, and after a remeasurement that lowered the limit.
	remeasureInterval, shortRemeasureInterval = 50, 4
)

// adaptiveLimiter limits concurrency to a multiple of the server's parallelism, which is its throughput times its
// service time, as BBR does with a congestion window. The limit is in force only during sustained overload.
type adaptiveLimiter struct {
	limit atomic.Int64 // 0 without overload

	mu      sync.Mutex // guards the fields below
	profile latencyProfile

	windowStart                  time.Duration
	sampleCount, completionCount float64
	fullCount                    float64       // calls that were admitted near the limit
	busyTime                     time.Duration // the part of the window in which its calls were in flight
	lastEndedAt                  time.Duration
	previous                     limiterCounters // at windowStart

	throughput  float64       // calls per nanosecond
	queuedSince time.Duration // the last time without a queue
	growthCount int           // consecutive overloaded windows

	// These are set during overload only.
	targetLimit           float64 // the limit, unless it is relaxed or lowered for a remeasurement
	overloadedAt          time.Duration
	peakThroughput        float64
	meanDemand            float64
	windowsUntilRemeasure int // 0 during the remeasurement
}

// limiterCounters are the counters of the Meter that the limiter reads.
type limiterCounters struct {
	inFlight                          int64
	deadlineShedCount, limitShedCount uint64
}

// record adds a call that completed or expired.
func (l *adaptiveLimiter) record(s sample, counters limiterCounters) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.profile.record(s)
	l.busyTime += max(min(s.endedAt-l.lastEndedAt, s.latency), 1)
	l.lastEndedAt = s.endedAt
	l.sampleCount++
	if !s.isExpired {
		l.completionCount++
	}
	limit := l.limit.Load()
	if float64(s.concurrency) >= flatRatio*float64(limit) {
		l.fullCount++
	}
	// Calls that were admitted before a remeasurement do not end it.
	if limit > 0 && l.windowsUntilRemeasure == 0 && s.concurrency > limit {
		l.openWindow(s.endedAt, counters)
	}
	if l.sampleCount >= minLimitSamples && s.endedAt-l.windowStart >= limitWindow {
		l.closeWindow(s.endedAt, counters)
		l.openWindow(s.endedAt, counters)
	}
}

func (l *adaptiveLimiter) openWindow(now time.Duration, counters limiterCounters) {
	l.windowStart, l.previous = now, counters
	l.sampleCount, l.completionCount, l.fullCount, l.busyTime = 0, 0, 0, 0
}

func (l *adaptiveLimiter) closeWindow(now time.Duration, counters limiterCounters) {
	deadlineShedCount := float64(counters.deadlineShedCount - l.previous.deadlineShedCount)
	shedCount := deadlineShedCount + float64(counters.limitShedCount-l.previous.limitShedCount)
	arrivalCount := l.sampleCount + float64(counters.inFlight-l.previous.inFlight) + shedCount
	throughput := l.completionCount / float64(l.busyTime)
	l.profile.decay()
	if l.limit.Load() > 0 {
		l.queuedSince = now
		l.trackOverload(now, arrivalCount/float64(l.busyTime), throughput)
		return
	}

	const smoothing = 0.8
	l.throughput += (throughput - l.throughput) * smoothing
	l.growthCount++
	if arrivalCount <= overloadDemand*l.completionCount {
		l.growthCount = 0
	}
	inFlight := float64(counters.inFlight)
	parallelism := l.profile.estimateParallelism(l.throughput, counters.inFlight)
	hasQueue := inFlight > queueFactor*parallelism+queueSlack
	if !hasQueue || inFlight < l.throughput*float64(maxQueueDelay/4) {
		l.queuedSince = now
	}
	isGrowing := hasQueue && l.growthCount >= growthWindowCount && inFlight >= l.throughput*float64(maxQueueDelay)
	isMissingDeadlines := l.growthCount >= 2 && deadlineShedCount > l.completionCount/2 && inFlight > limitFactor*parallelism
	if isGrowing || isMissingDeadlines || now-l.queuedSince >= maxQueueAge {
		l.growthCount, l.peakThroughput, l.overloadedAt = 0, 0, now
		l.meanDemand, l.windowsUntilRemeasure = maxDemand, shortRemeasureInterval
		l.targetLimit = limitFactor * parallelism
		l.setLimit(l.targetLimit)
	}
}

func (l *adaptiveLimiter) trackOverload(now time.Duration, arrivalRate, throughput float64) {
	if l.windowsUntilRemeasure == 0 {
		l.finishRemeasurement()
		return
	}

	// A limit that is too low depresses the throughput, and would sustain itself if the demand ignored the peak.
	const peakDiscount, demandSmoothing, throughputSmoothing = 0.85, 0.1, 0.2
	l.peakThroughput = max(l.peakThroughput, l.throughput)
	demand := arrivalRate / max(l.throughput, peakDiscount*l.peakThroughput, math.SmallestNonzeroFloat64)
	// A balancer that knows the load sends a full server no more calls than it completes.
	const minFullShare = 0.75
	if l.fullCount >= minFullShare*l.sampleCount {
		demand = max(demand, (overloadDemand+maxDemand)/2)
	}
	l.meanDemand += (min(demand, maxDemand) - l.meanDemand) * demandSmoothing
	if l.meanDemand < 1 {
		l.relaxLimit(now)
		return
	}
	l.overloadedAt = now
	if demand > overloadDemand { // Otherwise the throughput may be below the capacity.
		l.throughput += (throughput - l.throughput) * throughputSmoothing
		l.windowsUntilRemeasure--
	}
	l.updateTargetLimit()
	if l.windowsUntilRemeasure == 0 {
		l.limit.Store(max(int64(math.Round(l.targetLimit/limitFactor/2)), 1))
		return
	}
	l.setLimit(l.targetLimit)
}

func (l *adaptiveLimiter) updateTargetLimit() {
	parallelism := l.profile.estimateParallelism(l.throughput, roundLimit(l.targetLimit))
	// Both show a profile from before a slowdown. The limit then grows from here, as it does for a new server.
	const minParallelism, maxThroughputLoss = 0.5, 4
	if parallelism < minParallelism || l.throughput < l.peakThroughput/maxThroughputLoss {
		l.profile, l.peakThroughput = latencyProfile{}, 0
		return
	}
	l.targetLimit = max(limitFactor*parallelism, maxLimitDecrease*l.targetLimit)
}

func (l *adaptiveLimiter) finishRemeasurement() {
	previousLimit := l.targetLimit
	l.updateTargetLimit()
	l.setLimit(l.targetLimit)
	l.windowsUntilRemeasure = remeasureInterval
	if l.targetLimit < flatRatio*previousLimit {
		l.windowsUntilRemeasure = shortRemeasureInterval
	}
}

// relaxLimit raises the limit to the threshold of a queue, and later lifts it.
func (l *adaptiveLimiter) relaxLimit(now time.Duration) {
	if now-l.overloadedAt >= overloadMemoryPeriod {
		l.limit.Store(0)
		return
	}
	l.setLimit(queueFactor*l.targetLimit/limitFactor + queueSlack)
}

func (l *adaptiveLimiter) setLimit(limit float64) { l.limit.Store(roundLimit(limit)) }

func roundLimit(limit float64) int64 { return max(int64(math.Round(limit)), minAdaptiveLimit) }
