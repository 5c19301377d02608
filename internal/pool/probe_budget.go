package pool

// A probe costs about a fifth of the CPU time of a call, and gains little while servers are equal. Calls therefore
// probe only while the pool has credit, which it earns from the delays that probes can avoid. Credit is counted in
// calls, not in time, so a disturbance that delays even a few calls in a thousand keeps every call probing.
// Ratios are relative to the typical latency.
const (
	// A new pool has initialProbeCredit, with which it discovers a fleet that is already disturbed.
	initialProbeCredit = 64
	maxProbeCredit     = 1024
	// backgroundProbeRate is the fraction of calls that probe without credit. On busy CPUs it is busyProbeRate.
	backgroundProbeRate = 1.0 / 8
	busyProbeRate       = 1.0 / 32

	// Calls above slowCallRatio, reported latencies above slowReportRatio and stalled probes earn credit, by these gains.
	slowCallRatio   = 4
	slowCallGain    = 12
	slowReportRatio = 1.6
	slowReportGain  = 64
	stallGain       = 128
	// queueDelayWeight times queueDelay is the part of a delay that is attributed to busy CPUs.
	queueDelayWeight = 8

	// With queueDelay above busyDelayRatio, only credit above busyProbeReserve is spent, which takes a severe
	// disturbance to earn. Above saturatedDelayRatio most probes would time out, and none is spent.
	busyDelayRatio      = 0.08
	busyProbeReserve    = 96
	saturatedDelayRatio = 0.3
	// saturatedDelayDecay lowers queueDelay with each call in that state, because few probes measure it then.
	saturatedDelayDecay = 1 - 1.0/128
)

// probeBudget decides which calls probe. It is updated without a lock; a race loses one update, which is harmless.
type probeBudget struct {
	// credit is the number of calls that may probe.
	credit atomicFloat32
	// queueDelay is the mean time by which probes exceed their minimum RTT. It rises when the client's or the servers'
	// CPUs are busy, and then more probes would delay all calls.
	queueDelay atomicFloat32
}

// admitProbe reports whether a call may probe, and charges it. draw is a random number in [0, 1).
func (b *probeBudget) admitProbe(typicalLatency, draw float32) bool {
	reserve, rate := float32(0), float32(backgroundProbeRate)
	switch queueDelay := b.queueDelay.load(); {
	case queueDelay > saturatedDelayRatio*typicalLatency:
		reserve, rate = maxProbeCredit, busyProbeRate
		b.queueDelay.store(queueDelay * saturatedDelayDecay)
	case queueDelay > busyDelayRatio*typicalLatency:
		reserve, rate = busyProbeReserve, busyProbeRate
	}
	credit := b.credit.load()
	if credit <= reserve {
		return draw < rate
	}
	b.credit.store(max(credit-1, 0))
	return true
}

// recordReportedLatency earns credit if a server reports a latency above slowReportRatio times typicalLatency.
func (b *probeBudget) recordReportedLatency(latency, typicalLatency float32) {
	b.earnCredit(slowReportGain, b.getDelayRatio(latency, typicalLatency)-slowReportRatio)
}

// recordCallDuration earns credit if duration is above slowCallRatio times typicalLatency.
func (b *probeBudget) recordCallDuration(duration, typicalLatency float32) {
	b.earnCredit(slowCallGain, b.getDelayRatio(duration, typicalLatency)-slowCallRatio)
}

// recordStall earns credit for a probe that was answered delay after a later probe of another endpoint.
func (b *probeBudget) recordStall(delay, typicalLatency float32) {
	b.earnCredit(stallGain, b.getDelayRatio(delay, typicalLatency))
}

// getDelayRatio returns delay relative to typicalLatency, without the part that busy CPUs explain.
func (b *probeBudget) getDelayRatio(delay, typicalLatency float32) float32 {
	return (delay - queueDelayWeight*b.queueDelay.load()) / typicalLatency
}

// earnCredit adds gain × excess², so that the ordinary tail of a uniform fleet earns almost nothing.
func (b *probeBudget) earnCredit(gain, excess float32) {
	if excess > 0 {
		b.credit.store(min(b.credit.load()+gain*excess*excess, maxProbeCredit))
	}
}

// recordQueueDelay adds a sample to queueDelay. Samples are clipped, so that a paused server does not count as busy CPUs.
func (b *probeBudget) recordQueueDelay(delay, typicalLatency float32) {
	mean := b.queueDelay.load()
	b.queueDelay.store(mean + (min(delay, 4*mean+typicalLatency/10)-mean)/8)
}
