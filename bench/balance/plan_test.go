//go:build linux

package main

import (
	"math"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/usherlb/usher/internal/testutil"
)

const ms = time.Millisecond

func TestPlansGenerateTheStatedUtilisation(t *testing.T) {
	const duration = 30 * time.Second
	for _, s := range listScenarios() {
		p := newPlan(s, 0, duration, 1, 0)
		if !slices.Equal(p.calls, newPlan(s, 0, duration, 1, 0).calls) {
			t.Errorf("%s: the same seed produced different plans", s.name)
		}
		var work, capacity float64
		for _, c := range p.calls {
			if !c.bypass {
				work += c.work.Seconds()
			}
		}
		s.noisy = false // Transient slowdowns are not part of the stated capacity.
		for _, f := range newPlan(s, 0, duration, 1, 0).faultSchedules[:s.serverCount] {
			capacity += float64(s.slotCount) * duration.Seconds() / f.slowdown(0)
		}
		if actual := work / capacity; math.Abs(actual-s.utilisation) > 0.03 {
			t.Errorf("%s: utilisation %.2f, expected %.2f", s.name, actual, s.utilisation)
		}
	}
}

func TestWorkerQueuesInOrderAndStopsForPauses(t *testing.T) {
	w := worker{
		pauses: []time.Duration{100 * ms}, slowdown: func(time.Duration) float64 { return 2 },
		slotFreeAt: make([]time.Duration, 2),
	}
	for i, c := range []struct{ now, work, expiry, end time.Duration }{
		{0, 10 * ms, callTimeout, 20 * ms},
		{0, 20 * ms, callTimeout, 40 * ms},
		{0, 30 * ms, 15 * ms, 15 * ms},             // expires in the queue
		{0, 5 * ms, callTimeout, 30 * ms},          // follows the first
		{90 * ms, 10 * ms, callTimeout, 310 * ms},  // interrupted by the pause
		{150 * ms, 10 * ms, callTimeout, 320 * ms}, // arrives during it
	} {
		if end, _ := w.scheduleCall(c.now, c.work, c.expiry); end != c.end {
			t.Errorf("call %d ends at %v, expected %v", i, end, c.end)
		}
	}
}

func TestPauseBlocksCallsThatNeedNoSlot(t *testing.T) {
	w := &worker{pauses: []time.Duration{ms}, clock: new(clock)}
	lis, err := listen(w)
	testutil.RequireNoError(t, err)
	srv := grpc.NewServer()
	grpc_health_v1.RegisterHealthServer(srv, health.NewServer())
	go func() { _ = srv.Serve(lis) }() // A failure makes the calls fail.
	defer srv.Stop()
	conn, err := grpc.NewClient(lis.Addr().String(), plaintext)
	testutil.RequireNoError(t, err)
	defer conn.Close()
	check := func() {
		_, err := grpc_health_v1.NewHealthClient(conn).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{})
		testutil.RequireNoError(t, err)
	}
	check()
	w.clock.start()
	w.clock.sleepUntil(2 * ms)
	check()
	if now := w.clock.now(); now < pauseDuration {
		t.Errorf("the response arrived at %v, during the pause", now)
	}
}
