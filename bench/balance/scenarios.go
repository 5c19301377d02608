//go:build linux

package main

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

// scenarioKind is how a scenario is run, which determines the policies that support it.
type scenarioKind int

const (
	direct   scenarioKind = iota // open-loop load from clients that balance
	proxied                      // open-loop load through proxies that balance
	noOp                         // a closed loop of calls that do nothing
	pickOnly                     // the pool alone
)

// scenario is a set of servers, their load and their faults.
type scenario struct {
	name, group, title string
	kind               scenarioKind

	clientCount, serverCount, slotCount int
	// meanServiceTime applies to a healthy server, and sampleCall is its distribution.
	meanServiceTime time.Duration
	sampleCall      distribution
	// utilisation is the clients' load as a fraction of the servers' steady-state capacity.
	utilisation float64

	pauses bool // each server freezes for 200 ms every 2.5 to 7.5 s
	noisy  bool // one server, chosen at random every 2 s, is 5 to 10 times slower
	mixed  bool // a third of the servers are 4 times slower
	hidden bool // a third of the servers are 60% busy with calls that bypass the balancer
	cold   bool // an extra server joins after the warm-up, 10 times slower, and recovers over the run
	fails  bool // after the warm-up, one server returns UNAVAILABLE immediately
	bursts bool // for 100 ms of every second, calls arrive 4 times as fast as on average
	hog    bool // other processes spin on half of the cores

	// busyPercent, if not 0, is the share of the cores that round_robin is to use. Calibration sets handlerCPU to match.
	busyPercent float64
	// handlerCPU is the CPU time that a server spends on each call, within its service time.
	handlerCPU time.Duration
}

// getDefaultWarmUp returns the default of -warmup. Where servers differ permanently, policies
// that adapt to responses first build up queues, which take seconds to drain. Under
// overload, queues must fill and limits converge.
func (s scenario) getDefaultWarmUp() time.Duration {
	if s.mixed || s.hidden || s.utilisation > 1 {
		return 6 * time.Second
	}
	return time.Second
}

const (
	chartedGroup   = "tail"
	hedgingGroup   = "hedging"
	overloadGroup  = "overload"
	languagesGroup = "languages"
)

func listScenarios() []scenario {
	newScenario := func(group, name, title string, change func(*scenario)) scenario {
		s := scenario{
			name: name, group: group, title: title,
			clientCount: 64, serverCount: 12, slotCount: 4, meanServiceTime: 14 * time.Millisecond, sampleCall: newLogNormal(0.5), utilisation: 0.85,
		}
		change(&s)
		return s
	}
	tail := []scenario{
		newScenario(chartedGroup, "pauses", "Servers pause for 200 ms", func(s *scenario) { s.pauses, s.utilisation = true, 0.75 }),
		newScenario(chartedGroup, "noisy", "A noisy neighbour", func(s *scenario) { s.noisy, s.utilisation = true, 0.75 }),
		newScenario(chartedGroup, "mixed", "A third of the servers 4× slower", func(s *scenario) { s.mixed, s.utilisation = true, 0.8 }),
		newScenario(chartedGroup, "uniform", "A uniform fleet", func(*scenario) {}),
	}
	var gateways []scenario
	for _, s := range tail {
		s.name, s.group, s.title, s.kind = "gateway-"+s.name, "gateway", s.title+", through eight proxies", proxied
		gateways = append(gateways, s)
	}
	all := slices.Clone(tail)
	for _, s := range tail[:2] {
		s.name, s.group, s.title = "hedging-"+s.name, hedgingGroup, s.title+", and calls may be hedged"
		all = append(all, s)
	}
	for _, s := range tail[:3] {
		s.name, s.group, s.title = "languages-"+s.name, languagesGroup, s.title+", with servers or clients that do not link Usher"
		s.meanServiceTime = 40 * time.Millisecond // With 14 ms calls, the twelve sidecars would saturate two cores.
		all = append(all, s)
	}
	all = append(all,
		newScenario("cpu", "busy", "A uniform fleet, with the cores 80% busy under round_robin", func(s *scenario) { s.busyPercent = 80 }),
		newScenario("cpu", "hog", "A uniform fleet, beside CPU hogs on half of the cores", func(s *scenario) { s.hog = true }),

		newScenario(overloadGroup, "overload-2x", "Twice the capacity", func(s *scenario) { s.meanServiceTime, s.utilisation = 40*time.Millisecond, 2 }),
		newScenario(overloadGroup, "overload-methods", "Twice the capacity, with one call in ten costing 25× more", func(s *scenario) {
			s.meanServiceTime, s.sampleCall, s.utilisation = 40*time.Millisecond, sampleTwoMethods, 2
		}),
		newScenario(overloadGroup, "bursts", "Below capacity, with a burst of 2.4× capacity for 100 ms of every second", func(s *scenario) {
			s.meanServiceTime, s.bursts, s.utilisation = 40*time.Millisecond, true, 0.6
		}),

		newScenario("level", "clients-1", "One client", func(s *scenario) { s.clientCount = 1 }),
		newScenario("level", "clients-16", "Few clients", func(s *scenario) { s.clientCount = 16 }),
		newScenario("level", "clients-128", "Many clients", func(s *scenario) { s.clientCount = 128 }),
		newScenario("level", "calls-1ms", "Fast calls, on a fleet small enough to be kept busy", func(s *scenario) {
			s.meanServiceTime, s.serverCount, s.slotCount, s.utilisation = time.Millisecond, 6, 1, 0.6
		}),
		newScenario("level", "calls-100ms", "Slow calls", func(s *scenario) { s.meanServiceTime = 100 * time.Millisecond }),
		newScenario("level", "methods", "One call in ten is to a method that costs 25× more", func(s *scenario) { s.sampleCall = sampleTwoMethods }),
		newScenario("level", "hidden", "A third of the servers 60% busy with other traffic", func(s *scenario) { s.hidden, s.utilisation = true, 0.65 }),
		newScenario("level", "cold", "A further server joins, at first 10× slower", func(s *scenario) { s.cold = true }),
		newScenario("level", "failing", "One server fails every call at once", func(s *scenario) { s.fails, s.utilisation = true, 0.8 }),

		newScenario("untuned", "single-slot", "Many one-slot servers, exponential service times", func(s *scenario) {
			s.clientCount, s.serverCount, s.slotCount, s.sampleCall, s.utilisation = 24, 40, 1, sampleExponential, 0.7
		}),
		newScenario("untuned", "wide", "Few wide servers near saturation", func(s *scenario) {
			s.clientCount, s.serverCount, s.slotCount, s.meanServiceTime, s.utilisation = 32, 4, 32, 50*time.Millisecond, 0.93
		}),
		newScenario("untuned", "storm", "Pauses, noise and mixed speeds at once, with a heavy tail", func(s *scenario) {
			s.clientCount, s.serverCount, s.slotCount, s.meanServiceTime, s.sampleCall, s.utilisation = 40, 24, 2, 10*time.Millisecond, newLogNormal(1), 0.6
			s.pauses, s.noisy, s.mixed = true, true, true
		}),
	)
	return append(append(all, gateways...),
		newScenario("cost", "noop-1", "No-op calls from one client", func(s *scenario) { s.kind, s.clientCount = noOp, 1 }),
		newScenario("cost", "noop-64", "No-op calls from many clients", func(s *scenario) { s.kind = noOp }),
		newScenario("cost", "pick", "The cost of a pick", func(s *scenario) { s.kind = pickOnly }),
	)
}

// distribution samples a call's method and its service time, as a multiple of the mean.
type distribution func(*rand.Rand) (method string, size float64)

func newLogNormal(sigma float64) distribution {
	return func(r *rand.Rand) (string, float64) {
		return workMethod, math.Exp(sigma*r.NormFloat64() - sigma*sigma/2)
	}
}

func sampleExponential(r *rand.Rand) (string, float64) { return workMethod, r.ExpFloat64() }

func sampleTwoMethods(r *rand.Rand) (string, float64) {
	const share, factor = 0.1, 25
	method, size := newLogNormal(0.5)(r)
	size /= 1 - share + share*factor
	if r.Float64() < share {
		return heavyMethod, size * factor
	}
	return method, size
}
