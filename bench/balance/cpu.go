//go:build linux

package main

import (
	"context"
	"fmt"
	"log"
	"math"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/usherlb/usher/bench/internal/proc"
)

const (
	maxCalibrationRuns  = 6
	calibrationWarmUp   = 300 * time.Millisecond
	calibrationDuration = time.Second
	// maxCalibrationSlowdown is the highest accepted ratio of median latency to mean service time.
	maxCalibrationSlowdown = 5
	// busyTolerance is the accepted difference from a scenario's busyPercent, in percentage points.
	busyTolerance = 3
)

// calibrateHandlerCPU searches for the CPU time per call at which round_robin uses s.busyPercent
// of the cores. It returns the closest that it measured. Raising the call rate instead would not
// converge, since the transport batches more, and so costs less per call, as the rate rises.
func (b *bench) calibrateHandlerCPU(ctx context.Context, s scenario) (time.Duration, error) {
	baseline := policies[slices.IndexFunc(policies, policy.isRoundRobin)]
	var best time.Duration
	bestDifference := math.Inf(1)
	for range maxCalibrationRuns {
		r, err := b.runOnce(ctx, newPlan(s, calibrationWarmUp, calibrationDuration, b.seed, 0), baseline)
		if err != nil {
			return 0, fmt.Errorf("calibrate: %w", err)
		}
		log.Printf("%s: with %v of CPU in the handler, round_robin keeps the cores %.0f%% busy", s.name, s.handlerCPU, r.busyPercent())
		if r.p50 > maxCalibrationSlowdown*s.meanServiceTime { // The cores are saturated, perhaps by other programs.
			s.handlerCPU = (best + s.handlerCPU) / 2
			continue
		}
		difference := s.busyPercent - r.busyPercent()
		if math.Abs(difference) < bestDifference {
			best, bestDifference = s.handlerCPU, math.Abs(difference)
		}
		if bestDifference <= busyTolerance {
			return best, nil
		}
		step := scaleDuration(time.Second, difference/100*float64(runtime.NumCPU())/s.getCallRate())
		s.handlerCPU = max(s.handlerCPU+step, 0).Round(time.Microsecond)
	}
	log.Printf("%s: calibration did not reach %.0f%%; see the column \"Cores busy\"", s.name, s.busyPercent)
	return best, nil
}

// getSpinRate returns the iterations of spin per second: the best of several samples, since others may be preempted.
var getSpinRate = sync.OnceValue(func() float64 {
	const sampleCount, iterationCount = 20, 200_000
	fastest := time.Duration(math.MaxInt64)
	for range sampleCount {
		start := time.Now()
		spin(iterationCount)
		fastest = min(fastest, time.Since(start))
	}
	return iterationCount / fastest.Seconds()
})

// burnCPU does a fixed amount of computation, which takes d unless it is preempted.
func burnCPU(d time.Duration) {
	if d > 0 {
		spin(int(d.Seconds() * getSpinRate()))
	}
}

func spin(iterationCount int) {
	state := uint64(1)
	for range iterationCount {
		state = state*6364136223846793005 + state>>32
	}
	runtime.KeepAlive(state) // Otherwise the compiler removes the computation.
}

// startHogs starts a spinning process for every second core. They end with the
// deployment, or by themselves shortly after the plan's last deadline.
func (s *deployment) startHogs() error {
	cores, err := proc.GetAllowedCores()
	if err != nil {
		return err
	}
	lifetime := fmt.Sprint((s.measureEnd + 2*callTimeout).Seconds())
	for range max(len(cores)/2, 1) {
		hog, err := proc.Start(proc.Command{
			Args:  []string{"timeout", lifetime, "sh", "-c", "while :; do :; done"},
			Cores: cores, Log: filepath.Join(s.dir, "hog.log"),
		})
		if err != nil {
			return err
		}
		s.onClose(clientLayer, hog.Kill)
	}
	return nil
}
