//go:build linux

package main

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	callTimeout   = time.Second
	pauseDuration = 200 * time.Millisecond
	noisePeriod   = 2 * time.Second
	mixedFactor   = 4
	coldFactor    = 10
	hiddenShare   = 0.6

	burstPeriod = time.Second
	burstShare  = 0.1 // of burstPeriod
	burstFactor = 4   // times the mean rate
)

// plan holds every random choice of a run. Its times are relative to the start of the warm-up.
type plan struct {
	scenario
	// measureStart and measureEnd bound the measured calls.
	measureStart, measureEnd time.Duration
	calls                    []call
	faultSchedules           []faultSchedule // by server
}

// call is one arrival.
type call struct {
	at     time.Duration
	method string
	work   time.Duration
	// connIndex is the index of a client, or of the server if the call bypasses the balancer.
	connIndex int
	bypass    bool
}

// faultSchedule is the pauses and slowdowns of one server.
type faultSchedule struct {
	pauses []time.Duration // start times, ascending
	// slowdown multiplies the work of a call that starts at the given time.
	slowdown func(at time.Duration) float64
}

// getCapacity returns the fleet's steady-state capacity, in slots of a healthy server.
func (s scenario) getCapacity() float64 {
	servers := float64(s.serverCount)
	if s.mixed {
		servers -= float64(s.serverCount/3) * (1 - 1.0/mixedFactor)
	}
	return servers * float64(s.slotCount)
}

// getCallRate returns the total calls per second of all clients.
func (s scenario) getCallRate() float64 {
	return s.utilisation * s.getCapacity() / s.meanServiceTime.Seconds()
}

func newPlan(s scenario, warmUp, duration time.Duration, seed, round uint64) *plan {
	r := rand.New(rand.NewPCG(seed, round))
	p := &plan{scenario: s, measureStart: warmUp, measureEnd: warmUp + duration}
	p.generateFaults(r)
	p.generateCalls(r, s.getCallRate(), s.clientCount, false)
	if s.hidden {
		p.generateCalls(r, hiddenShare*float64(s.serverCount/3*s.slotCount)/s.meanServiceTime.Seconds(), s.serverCount/3, true)
	}
	slices.SortFunc(p.calls, func(a, b call) int { return cmp.Compare(a.at, b.at) })
	return p
}

// generateCalls adds Poisson arrivals, spread at random over senderCount senders.
func (p *plan) generateCalls(r *rand.Rand, rate float64, senderCount int, bypass bool) {
	nextInterval := func() time.Duration { return scaleDuration(time.Second, r.ExpFloat64()/rate) }
	for steadyAt := nextInterval(); ; steadyAt += nextInterval() {
		at := steadyAt
		if p.bursts {
			at = shiftIntoBursts(steadyAt)
		}
		if at >= p.measureEnd {
			return
		}
		method, size := p.sampleCall(r)
		p.calls = append(p.calls, call{at: at, method: method, work: scaleDuration(p.meanServiceTime, size), connIndex: r.IntN(senderCount), bypass: bypass})
	}
}

// shiftIntoBursts maps an arrival time of a steady load to that of a load with the same
// mean rate, which is burstFactor times as high at the start of each burstPeriod.
func shiftIntoBursts(at time.Duration) time.Duration {
	const callShare = burstShare * burstFactor
	phase := float64(at%burstPeriod) / float64(burstPeriod)
	if phase < callShare {
		phase /= burstFactor
	} else {
		phase = burstShare + (phase-callShare)*(1-burstShare)/(1-callShare)
	}
	return at.Truncate(burstPeriod) + scaleDuration(burstPeriod, phase)
}

func (p *plan) generateFaults(r *rand.Rand) {
	type noise struct {
		server int
		factor float64
	}
	noises := make([]noise, p.measureEnd/noisePeriod+1)
	for i := range noises {
		noises[i] = noise{r.IntN(p.serverCount), 5 + 5*r.Float64()}
	}
	for server := range p.serverCount {
		f := faultSchedule{slowdown: func(at time.Duration) float64 {
			factor := 1.0
			if p.mixed && server%3 == 2 {
				factor = mixedFactor
			}
			if n := noises[min(int(at/noisePeriod), len(noises)-1)]; p.noisy && n.server == server {
				factor *= n.factor
			}
			return factor
		}}
		// The series begins long before the run, so that its phase at the start is random.
		for at := -time.Minute; p.pauses && at < p.measureEnd; at += scaleDuration(time.Second, 2.5+5*r.Float64()) {
			if at > 0 {
				f.pauses = append(f.pauses, at)
			}
		}
		p.faultSchedules = append(p.faultSchedules, f)
	}
	if p.cold {
		p.faultSchedules = append(p.faultSchedules, faultSchedule{slowdown: func(at time.Duration) float64 {
			return 1 + (coldFactor-1)*max(float64(p.measureEnd-at)/float64(p.measureEnd-p.measureStart), 0)
		}})
	}
}

// getFinishTime returns when work that begins at start completes. No work is done during a pause.
func (f faultSchedule) getFinishTime(start, work time.Duration) time.Duration {
	for _, pause := range f.pauses {
		if pause > start+work {
			break
		}
		if end := pause + pauseDuration; end > start {
			work -= max(pause-start, 0)
			start = end
		}
	}
	return start + work
}

func scaleDuration(d time.Duration, factor float64) time.Duration {
	return time.Duration(float64(d) * factor)
}
