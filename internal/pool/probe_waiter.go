package pool

// ProbeWaiter is a call that can be woken alone when the probes of its pick have completed.
type ProbeWaiter interface {
	// OnProbesDone replaces Config.OnPickerUpdate for the call's probe batch, and has the same contract.
	OnProbesDone()
}
