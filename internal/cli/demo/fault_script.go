package demo

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"
)

// slowDelay is the response latency of a slowed backend.
const slowDelay = 500 * time.Millisecond

// faultScript injects and repairs backend faults in a loop.
type faultScript struct {
	backends     []*backend
	stepInterval time.Duration
	// statusLine describes the last step and its expected effect.
	statusLine atomic.Pointer[string]
}

func (s *faultScript) setStatusLine(format string, args ...any) {
	s.statusLine.Store(new(fmt.Sprintf(format, args...)))
}

func (s *faultScript) run(ctx context.Context) error {
	slowed, killed := s.backends[0], s.backends[1]
	steps := []func(){
		func() {
			slowed.delay.Store(int64(slowDelay))
			s.setStatusLine("Slowed %s to %v a call: watch its share fall.", slowed.address, slowDelay)
		},
		func() {
			slowed.delay.Store(int64(backendDelays[0]))
			s.setStatusLine("Restored the latency of %s: watch its share recover.", slowed.address)
		},
		func() {
			s.setStatusLine("Killed %s: its calls fail; it is still listed, but gets no more.", killed.address)
			killed.crash()
		},
		func() {
			killed.stop()
			if err := killed.start(); err != nil {
				s.setStatusLine("Could not restart %s: %v", killed.address, err)
				return
			}
			s.setStatusLine("Restarted %s: it registers, warms up and takes calls again.", killed.address)
		},
	}
	for i := 0; ; i++ {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(s.stepInterval):
			steps[i%len(steps)]()
		}
	}
}
