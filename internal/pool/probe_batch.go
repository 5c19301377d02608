package pool

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxProbeBatches bounds the calls that wait for probes. Further calls are picked from the existing statistics.
	maxProbeBatches = 256
	// maxProbeRounds bounds the endpoints that one call probes, and maxProbeTimeouts the probes that time out.
	maxProbeRounds   = 3
	maxProbeTimeouts = 2
)

// prober runs a pool's probe batches.
type prober struct {
	fleetStats
	probeSucceeded atomic.Bool // at least one probe has been answered
	timers         sync.WaitGroup

	mu         sync.Mutex // acquired after Pool.mu; guards batchCount and the endpoints' probeState
	batchCount int
}

// probeBatch is the probes of one call. A call probes the endpoint with the lowest cost and picks again, so it needs
// a further round only if that endpoint is busy or paused. Each round has a new batch, which waits for one reply.
type probeBatch struct {
	picker         *picker
	target         *weightedTarget
	waiter         ProbeWaiter // nil if OnPickerUpdate wakes the call
	startedAt      int64       // of the first round
	typicalLatency float32
	targets        []*Endpoint // the endpoints of all rounds, the latest first
	targetBuffer   [maxProbeRounds]*Endpoint
	done           atomic.Bool

	timer *time.Timer // guarded by prober.mu
}

// planProbe returns the batch that the call should wait for before it is sent to best, or nil.
func (pr *prober) planProbe(best *Endpoint, req *pickRequest) *probeBatch {
	if previous := req.batch; previous != nil {
		if !previous.hasNextRound() || !previous.canAdd(best) {
			return nil
		}
		return newProbeBatch(previous.startedAt, previous.typicalLatency, best, previous.targets)
	}
	if !req.mayProbe {
		return nil
	}
	needsProbe := best.shouldProbe(req.now)
	if !needsProbe {
		return nil
	}
	typicalLatency := pr.typicalLatency.load()
	isAdmitted := pr.budget.admitProbe(typicalLatency, req.random.nextFraction())
	if !isAdmitted {
		return nil
	}
	return newProbeBatch(req.now, typicalLatency, best, nil)
}

func newProbeBatch(startedAt int64, typicalLatency float32, ep *Endpoint, earlierTargets []*Endpoint) *probeBatch {
	batch := &probeBatch{startedAt: startedAt, typicalLatency: typicalLatency}
	batch.targets = append(append(batch.targetBuffer[:0], ep), earlierTargets...)
	return batch
}

// hasNextRound reports whether the call may probe another endpoint after this batch.
func (batch *probeBatch) hasNextRound() bool {
	timeoutCount := 0
	for _, ep := range batch.targets {
		if !batch.hasFreshReport(ep) {
			timeoutCount++
		}
	}
	return len(batch.targets) < maxProbeRounds && timeoutCount < maxProbeTimeouts
}

func (batch *probeBatch) canAdd(ep *Endpoint) bool {
	return ep.probeEnabled.Load() && ep.hasLowRTT(batch.typicalLatency) && !batch.hasFreshReport(ep) && !slices.Contains(batch.targets, ep)
}

// hasFreshReport reports whether the report of ep was fresh when the first round began, or has arrived since.
func (batch *probeBatch) hasFreshReport(ep *Endpoint) bool {
	at := ep.reportedAt.Load()
	return at != 0 && batch.startedAt-at < reportFreshness(batch.typicalLatency)
}

// startBatch sends the probe of batch, or shares one that is outstanding, and reports whether a reply is expected.
func (pr *prober) startBatch(p *Pool, batch *probeBatch) bool {
	pr.mu.Lock()
	defer pr.mu.Unlock()
	ep, now := batch.targets[0], p.now()
	if pr.batchCount >= maxProbeBatches || batch.hasFreshReport(ep) || ep.isProbeOverdue(now) {
		return false
	}
	isSent := ep.sendProbe(now)
	if !isSent {
		return false
	}
	ep.batches = append(ep.batches, batch)
	pr.batchCount++
	pr.timers.Add(1)
	batch.timer = time.AfterFunc(time.Duration(probeTimeout(batch.typicalLatency)), func() { pr.expireBatch(p, batch) })
	return true
}

// expireBatch ends a batch whose timeout has passed.
func (pr *prober) expireBatch(p *Pool, batch *probeBatch) {
	defer pr.timers.Done()
	pr.mu.Lock()
	wasRunning := pr.endBatch(batch)
	pr.mu.Unlock()
	if wasRunning {
		p.wakeCalls(batch)
	}
}

// completeProbes runs complete, which returns the batches whose probe has ended, and wakes their calls.
func (pr *prober) completeProbes(p *Pool, complete func(now int64) []*probeBatch) {
	pr.mu.Lock()
	batches := complete(p.now())
	ended := batches[:0]
	for _, batch := range batches {
		wasRunning := pr.endBatch(batch)
		if !wasRunning {
			continue
		}
		ended = append(ended, batch)
		isStopped := batch.timer.Stop()
		if isStopped {
			pr.timers.Done()
		}
	}
	pr.mu.Unlock()
	p.wakeCalls(ended...)
}

// wakeCalls notifies the calls that waited for batches. The caller holds no lock.
func (p *Pool) wakeCalls(batches ...*probeBatch) {
	needsPickerUpdate := false
	for _, batch := range batches {
		if batch.waiter != nil {
			batch.waiter.OnProbesDone()
		} else {
			needsPickerUpdate = true
		}
	}
	if needsPickerUpdate {
		p.cfg.OnPickerUpdate()
	}
}

// cancelProbe makes the timer end the batch immediately. It is for callers that must not wake a call themselves, and
// that hold prober.mu.
func (batch *probeBatch) cancelProbe() {
	isStopped := batch.timer.Stop()
	if isStopped {
		batch.timer.Reset(0)
	}
}

// endBatch marks batch as done, and reports whether it was still running.
func (pr *prober) endBatch(batch *probeBatch) bool {
	wasDone := batch.done.Swap(true)
	if wasDone {
		return false
	}
	pr.batchCount--
	return true
}
