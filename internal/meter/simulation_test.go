package meter

import (
	"cmp"
	"container/heap"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// simulation is open-loop Poisson load on servers with FIFO queues, in simulated time. A call that expires in
// the queue takes no slot; one that expires while it runs keeps its slot.
type simulation struct {
	limit       Limit
	serverCount int // 1 by default
	slotCount   int
	overhead    time.Duration // the mean time that a call spends outside the queue and its slot
	serviceTime time.Duration // the mean
	timeout     time.Duration // 1 s by default
	// getLoad returns the arrival rate as a fraction of the capacity without slowdown.
	getLoad     func(elapsed time.Duration) float64
	getSlowdown func(elapsed time.Duration) float64 // optional
	// isMixed sends one call in ten to a method that costs 25 times more.
	isMixed          bool
	warmUp, duration time.Duration
}

// simulationResult covers the calls that arrived after the warm-up.
type simulationResult struct {
	shedCount int
	goodput   float64 // as a fraction of the capacity without slowdown
	p99       time.Duration
}

type completion struct {
	at      time.Duration
	call    Call
	outcome Outcome
}

type completionHeap []completion

func (h completionHeap) Len() int           { return len(h) }
func (h completionHeap) Less(i, j int) bool { return h[i].at < h[j].at }
func (h completionHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *completionHeap) Push(c any)        { *h = append(*h, c.(completion)) }
func (h *completionHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

// endCalls advances the simulated time to now after start, and ends the calls that are due on the way.
func (h *completionHeap) endCalls(start time.Time, now time.Duration) {
	for len(*h) > 0 && (*h)[0].at <= now {
		c := heap.Pop(h).(completion)
		time.Sleep(c.at - time.Since(start))
		c.call.End(c.outcome)
	}
	time.Sleep(now - time.Since(start))
}

func newConstant(value float64) func(time.Duration) float64 {
	return func(time.Duration) float64 { return value }
}

func newStep(before float64, at time.Duration, after float64) func(time.Duration) float64 {
	return func(elapsed time.Duration) float64 {
		if elapsed < at {
			return before
		}
		return after
	}
}

func (s simulation) sampleCall(random *rand.Rand, elapsed time.Duration) (path string, work time.Duration) {
	const sigma, heavyShare, heavyFactor = 0.5, 0.1, 25
	path, size := "/test.Worker/Work", math.Exp(sigma*random.NormFloat64()-sigma*sigma/2)
	if s.isMixed {
		size /= 1 - heavyShare + heavyShare*heavyFactor
		if random.Float64() < heavyShare {
			path, size = "/test.Worker/Heavy", size*heavyFactor
		}
	}
	if s.getSlowdown != nil {
		size *= s.getSlowdown(elapsed)
	}
	return path, time.Duration(size * float64(s.serviceTime))
}

type simulatedServer struct {
	meter      *Meter
	slotFreeAt []time.Duration
}

// pickServer approximates the pool's policy: the lowest cost in a sample of six.
func pickServer(servers []simulatedServer, random *rand.Rand) simulatedServer {
	if len(servers) == 1 {
		return servers[0]
	}
	best, lowestCost := servers[0], math.Inf(1)
	for range 6 {
		server := servers[random.IntN(len(servers))]
		report := server.meter.BuildReport()
		if cost := math.Pow(float64(report.Latency+time.Millisecond), 3) * float64(report.InFlight+1); cost < lowestCost {
			best, lowestCost = server, cost
		}
	}
	return best
}

func (s simulation) run(t *testing.T, seed uint64) (result simulationResult) {
	synctest.Test(t, func(*testing.T) {
		start, random := time.Now(), rand.New(rand.NewPCG(seed, 0))
		timeout := cmp.Or(s.timeout, time.Second)
		servers := make([]simulatedServer, max(s.serverCount, 1))
		for i := range servers {
			servers[i] = simulatedServer{New(s.limit), make([]time.Duration, s.slotCount)}
		}
		totalSlotCount := float64(len(servers) * s.slotCount)
		capacity := totalSlotCount / float64(s.serviceTime)
		var pending completionHeap
		var latencies []time.Duration
		var usefulWork time.Duration
		for now := time.Duration(0); now < s.warmUp+s.duration; now += time.Duration(random.ExpFloat64() / capacity / s.getLoad(now)) {
			pending.endCalls(start, now)
			isMeasured := now >= s.warmUp
			path, work := s.sampleCall(random, now)
			server := pickServer(servers, random)
			slotFreeAt := server.slotFreeAt
			call, err := server.meter.Admit(path, timeout)
			if err != nil {
				if isMeasured {
					result.shedCount++
				}
				continue
			}
			slot := slices.Index(slotFreeAt, slices.Min(slotFreeAt))
			wait := max(slotFreeAt[slot]-now, 0)
			if wait < timeout {
				slotFreeAt[slot] = now + wait + work
			}
			if s.overhead > 0 {
				wait += time.Duration(random.ExpFloat64() * float64(s.overhead))
			}
			if wait+work >= timeout {
				heap.Push(&pending, completion{now + timeout, call, Canceled})
				continue
			}
			heap.Push(&pending, completion{now + wait + work, call, Succeeded})
			if isMeasured {
				latencies = append(latencies, wait+work)
				usefulWork += work
			}
		}
		result.goodput = float64(usefulWork) / float64(s.duration) / totalSlotCount
		if len(latencies) > 0 {
			slices.Sort(latencies)
			result.p99 = latencies[len(latencies)*99/100]
		}
	})
	return result
}
