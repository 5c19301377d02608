//go:build linux

package main

import (
	"context"
	"errors"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/usherlb/usher/bench/internal/stats"
)

const noOpCallers = 64

// result is the metrics of one run.
type result struct {
	callCount, errorCount int
	p50, p99, p999        time.Duration
	successP99            time.Duration // callTimeout if no call succeeded
	serviceTimeP99        time.Duration // the p99 of the same calls' service times on a healthy server
	// goodput is the work of the calls that succeeded in the measured interval, as a fraction of the capacity.
	goodput float64
	// extraCalls (hedges and retries, as a fraction of the calls sent) and shedCount include the warm-up.
	extraCalls float64
	shedCount  int64
	usage
}

// usage is a deployment's resource usage.
type usage struct {
	elapsed, cpu time.Duration
	probeCount   int64
	peakBytes    int64 // the highest resident memory of any process but this one
}

// runOnce sets up a deployment, executes plan and tears the deployment down.
func (b *bench) runOnce(ctx context.Context, plan *plan, p policy) (_ result, err error) {
	s := &deployment{plan: plan, policy: p, dir: b.dir, hedgeDelay: scaleDuration(plan.meanServiceTime, b.hedgeFactor)}
	defer func() { err = errors.Join(err, s.close()) }()
	if plan.kind != noOp {
		// All clients and servers share this heap, so a collection delays them all together.
		defer debug.SetGCPercent(debug.SetGCPercent(400))
	}
	if err := s.setUp(ctx); err != nil {
		return result{}, err
	}
	if plan.hog {
		if err := s.startHogs(); err != nil {
			return result{}, err
		}
	}
	runtime.GC()
	s.clock.start()
	if plan.kind == noOp {
		return s.runClosedLoop(ctx)
	}
	return s.runOpenLoop(ctx)
}

func (s *deployment) setUp(ctx context.Context) (err error) {
	if s.policy.usesUsher {
		err = s.startZooKeeper()
	}
	if err == nil && s.policy.usesUsher && s.policy.hedged {
		err = s.enableHedging(ctx)
	}
	for i := 0; i < s.serverCount && err == nil; i++ {
		err = s.addServer(ctx)
		if err == nil && s.hidden && i < s.serverCount/3 {
			err = s.dial(&s.bypassConns, s.listeners[i].Addr().String())
		}
	}
	if err == nil && s.policy.xds {
		err = s.startXDS(ctx)
	}
	if err == nil && s.kind == proxied {
		err = s.startProxies(ctx)
	}
	for err == nil && len(s.conns) < s.clientCount {
		err = s.addClient(ctx)
	}
	if err != nil {
		return err
	}
	return s.waitUntilReady(ctx)
}

// runOpenLoop sends each call at its planned time, whether or not earlier calls have completed.
func (s *deployment) runOpenLoop(ctx context.Context) (result, error) {
	latencies := make([]time.Duration, len(s.calls))
	var sending sync.WaitGroup
	sending.Go(func() {
		for i, c := range s.calls {
			s.clock.sleepUntil(c.at)
			if ctx.Err() != nil {
				return
			}
			sending.Go(func() { latencies[i] = s.sendCall(ctx, c) })
		}
	})
	measuredUsage, err := s.measureUsage(ctx, func() error {
		if s.cold {
			return s.addServer(ctx)
		}
		return nil
	})
	sending.Wait()

	r := s.summarizeLatencies(latencies)
	r.usage, r.shedCount = measuredUsage, s.countSheds()
	r.extraCalls = float64(s.countReceivedCalls())/float64(len(s.calls)) - 1
	return r, err
}

// summarizeLatencies computes the metrics that follow from the latencies of the plan's calls, by index.
func (p *plan) summarizeLatencies(latencies []time.Duration) result {
	var measured, successes, work []time.Duration
	var completedWork time.Duration
	for i, c := range p.calls {
		if c.bypass {
			continue
		}
		succeeded, end := latencies[i] < callTimeout, c.at+latencies[i]
		if succeeded && end >= p.measureStart && end < p.measureEnd {
			completedWork += c.work
		}
		if c.at < p.measureStart {
			continue
		}
		measured, work = append(measured, latencies[i]), append(work, c.work)
		if succeeded {
			successes = append(successes, latencies[i])
		}
	}
	r := result{
		callCount: len(measured), errorCount: len(measured) - len(successes),
		p50: stats.Percentile(measured, 50), p99: stats.Percentile(measured, 99), p999: stats.Percentile(measured, 99.9),
		successP99: callTimeout, serviceTimeP99: stats.Percentile(work, 99),
		goodput: float64(completedWork) / float64(p.measureEnd-p.measureStart) / p.getCapacity(),
	}
	if len(successes) > 0 {
		r.successP99 = stats.Percentile(successes, 99)
	}
	return r
}

// countReceivedCalls returns the calls that reached a server after the start of the plan, shed or not.
func (s *deployment) countReceivedCalls() (count int64) {
	for _, lis := range s.listeners {
		count += lis.worker.receivedCount.Load()
	}
	return count
}

// countSheds returns the calls that the servers' overload control refused.
func (s *deployment) countSheds() (count int64) {
	for _, lis := range s.listeners {
		count += lis.worker.shedCount.Load()
	}
	return count
}

// sendCall returns the time from the call's planned start to its response, or callTimeout if it fails.
func (s *deployment) sendCall(ctx context.Context, c call) time.Duration {
	ctx, cancel := context.WithTimeout(ctx, c.at+callTimeout-s.clock.now())
	defer cancel()
	conns := s.conns
	if c.bypass {
		conns = s.bypassConns
	}
	if err := invoke(ctx, conns[c.connIndex], c.method, c.work); err != nil {
		return callTimeout
	}
	return min(s.clock.now()-c.at, callTimeout)
}

// runClosedLoop keeps the cores busy with no-op calls, none of which may fail.
func (s *deployment) runClosedLoop(ctx context.Context) (result, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var calls atomic.Int64
	var callers errgroup.Group
	for i := range noOpCallers {
		callers.Go(func() error {
			for {
				err := invoke(ctx, s.conns[i%s.clientCount], noOpMethod, 0)
				if ctx.Err() != nil {
					return nil
				}
				if err != nil {
					return err
				}
				calls.Add(1)
			}
		})
	}
	measuredUsage, err := s.measureUsage(ctx, func() error {
		calls.Store(0)
		return nil
	})
	r := result{callCount: int(calls.Load()), usage: measuredUsage}
	cancel()
	return r, errors.Join(err, callers.Wait())
}

// measureUsage calls onStart after the warm-up, and returns the usage from then to the plan's end.
func (s *deployment) measureUsage(ctx context.Context, onStart func() error) (usage, error) {
	before, err := s.readUsageAt(ctx, s.measureStart)
	if err == nil {
		err = onStart()
	}
	if err != nil {
		return usage{}, err
	}
	after, err := s.readUsageAt(ctx, s.measureEnd)
	return usage{after.elapsed - before.elapsed, after.cpu - before.cpu, after.probeCount - before.probeCount, after.peakBytes}, err
}

// readUsageAt waits for the given time and reads the counters of this process and of those in s.processes.
func (s *deployment) readUsageAt(ctx context.Context, at time.Duration) (usage, error) {
	select {
	case <-ctx.Done():
		return usage{}, ctx.Err()
	case <-time.After(at - s.clock.now()):
	}
	var processCPU unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &processCPU); err != nil {
		return usage{}, err
	}
	u := usage{elapsed: s.clock.now(), cpu: time.Duration(processCPU.Nano()), probeCount: s.probeCount.Load()}
	for _, p := range s.processes {
		used, err := p.ReadUsage()
		if err != nil {
			return usage{}, err
		}
		u.cpu += used.CPU
		u.peakBytes = max(u.peakBytes, used.Peak)
	}
	return u, nil
}
