package pool_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
)

func TestProbeRateFollowsItsBenefit(t *testing.T) {
	testutil.SkipIfShort(t)
	for name, testCase := range map[string]struct {
		change               func(*scenario)
		minProbes, maxProbes float64 // per call
		maxP99Ratio          float64 // to that of round robin
	}{
		"uniform":   {func(s *scenario) { s.utilization = 0.85 }, 0.05, 0.5, 1.05},
		"busy CPU":  {func(s *scenario) { s.utilization, s.cpuUtilization = 0.85, 0.8 }, 0, 0.5, 1.2},
		"CPU stall": {func(s *scenario) { s.cpuUtilization, s.hasCPUStall = 0.6, true }, 0, 0.5, 1.5},
		"pauses":    {func(s *scenario) { s.hasPauses = true }, 0.9, 1.5, 0.5},
		"mixed":     {func(s *scenario) { s.isMixed = true }, 0.9, 1.5, 0.1},
		"noise after a calm period": {func(s *scenario) {
			s.isNoisy, s.disturbedFrom, s.warmUp = true, 2*time.Second, 2500*ms
		}, 0.7, 1.5, 0.25},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newScenario(testCase.change)
				actual := s.simulate(t, 1)
				s.policy = registry.PolicyRoundRobin
				peer := s.simulate(t, 1)
				t.Logf("%+v; round robin: %+v", actual, peer)
				if actual.probesPerCall < testCase.minProbes || actual.probesPerCall > testCase.maxProbes {
					t.Errorf("%.2f probes per call, expected %.2f to %.2f", actual.probesPerCall, testCase.minProbes, testCase.maxProbes)
				}
				if ratio := actual.p99.Seconds() / peer.p99.Seconds(); ratio > testCase.maxP99Ratio {
					t.Errorf("p99 is %.2f times round robin's, expected at most %.2f", ratio, testCase.maxP99Ratio)
				}
			})
		})
	}
}
