package admin

import "time"

const (
	// historyLength is the number of points in a timeSeries.
	historyLength = 60
	// recentLength is the number of points over which Recent's rates are averaged.
	recentLength = 10
)

// sample is a reading of cumulative counters and current values.
type sample struct {
	requests, errors uint64
	p50, p99         time.Duration
	inFlight         int
}

// point is the traffic of one sampling interval.
type point struct{ requestRate, errorRate, p50Ms, p99Ms, inFlight float32 }

// timeSeries is a ring of points, indexed by tick. Tick 0 is the baseline, and has no point.
type timeSeries struct {
	points     *[historyLength]point // nil while all are zero
	lastTick   int
	activeTick int // the last tick with a non-zero point
	previous   sample
}

// record stores and returns the point between the previous sample and current, which is elapsed later.
func (s *timeSeries) record(tick int, elapsed time.Duration, current sample) point {
	p := point{
		requestRate: computeRate(s.previous.requests, current.requests, elapsed),
		errorRate:   computeRate(s.previous.errors, current.errors, elapsed),
		p50Ms:       toFloatMs(current.p50), p99Ms: toFloatMs(current.p99), inFlight: float32(current.inFlight),
	}
	s.previous = current
	s.store(tick, p)
	return p
}

// computeRate treats a counter that decreased as one that restarted from zero.
func computeRate(previous, current uint64, elapsed time.Duration) float32 {
	if current >= previous {
		current -= previous
	}
	return float32(roundThousandths(float64(current) / max(elapsed, time.Millisecond).Seconds()))
}

// store sets every point after lastTick, up to tick, to p.
func (s *timeSeries) store(tick int, p point) {
	firstTick := max(s.lastTick+1, tick-historyLength+1, 1)
	s.lastTick = tick
	if p != (point{}) && tick > 0 {
		s.activeTick = tick
		if s.points == nil {
			s.points = new([historyLength]point)
		}
	}
	if tick-s.activeTick >= historyLength {
		s.points = nil
	}
	if s.points == nil {
		return
	}
	for t := firstTick; t <= tick; t++ {
		s.points[t%historyLength] = p
	}
}

// getPoint repeats the newest point for the ticks that have not been sampled yet.
func (s *timeSeries) getPoint(tick int) point {
	if s.points == nil {
		return point{}
	}
	return s.points[min(tick, s.lastTick)%historyLength]
}

func (s *timeSeries) getRecent(tick int) Recent {
	if s.points == nil {
		return Recent{}
	}
	count := min(tick, recentLength)
	var requests, errors float64
	for t := tick - count + 1; t <= tick; t++ {
		p := s.getPoint(t)
		requests += float64(p.requestRate)
		errors += float64(p.errorRate)
	}
	newest := s.getPoint(tick)
	return Recent{
		RequestsPerSecond: roundThousandths(requests / float64(count)), ErrorsPerSecond: roundThousandths(errors / float64(count)),
		P50Ms: roundThousandths(float64(newest.p50Ms)), P99Ms: roundThousandths(float64(newest.p99Ms)),
	}
}

// export returns the points up to tick, oldest first.
func (s *timeSeries) export(tick int) Series {
	count := min(tick, historyLength)
	newColumn := func() []float32 { return make([]float32, count) }
	series := Series{newColumn(), newColumn(), newColumn(), newColumn(), newColumn()}
	for i := range count {
		p := s.getPoint(tick - count + 1 + i)
		series.RequestsPerSecond[i], series.ErrorsPerSecond[i] = p.requestRate, p.errorRate
		series.P50Ms[i], series.P99Ms[i], series.InFlight[i] = p.p50Ms, p.p99Ms, p.inFlight
	}
	return series
}
