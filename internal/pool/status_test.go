package pool_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/usherlb/usher/internal/pool"
	"github.com/usherlb/usher/loadreport"
)

func TestEndpointStatusReasons(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixture := newFixture(t)
		fixture.Update(newView(0, 0, 0, 0, 0))
		fixture.measureShares(t, 1, 300, serveWithLatencies(2*ms, 40*ms, 2*ms, 2*ms, 2*ms))
		v := newView(0, 0, 0, 7)
		v.Settings.Drained = []string{"s0003:1"}
		fixture.Update(v)
		fixture.subchannels[2].endpoint.SetDown(errors.New("refused"))
		all := fixture.EndpointStatuses()
		for i, expected := range []string{
			"ready: It gets calls", "ready: It gets fewer calls", "down: It cannot be reached: refused",
			"drained: An operator", "reserve: Its znode vanished",
		} {
			if actual := all[i].State + ": " + all[i].Reason; !strings.HasPrefix(actual, expected) {
				t.Errorf("%s is %q, expected %q", all[i].Address, actual, expected)
			}
			if all[i].Degraded != (i == 1) {
				t.Errorf("%s has Degraded = %v, expected true only for the slow endpoint", all[i].Address, all[i].Degraded)
			}
		}
		if *all[3].Load != 7 || all[3].Weight != 0 {
			t.Errorf("the drained one is %+v", all[3])
		}
	})
}

func TestSlightlySlowerEndpointIsNotDegraded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixture := newFixture(t)
		fixture.Update(newView(0, 0))
		fixture.measureShares(t, 1, 300, func(i int) (time.Duration, pool.DoneInfo) {
			return []time.Duration{10 * ms, 30 * ms}[i], pool.DoneInfo{}
		})
		if e := fixture.EndpointStatuses()[1]; e.Degraded || !strings.HasPrefix(e.Reason, "It gets fewer calls") {
			t.Errorf("the slower one is %+v", e)
		}
	})
}

func TestAvoidedEndpointShowsMeasuredLatency(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixture := newFixture(t)
		fixture.Update(newView(0, 0))
		fixture.measureShares(t, 1, 300, serveWithLatencies(40*ms, 40*ms))
		fixture.measureShares(t, 1, 3000, func(i int) (time.Duration, pool.DoneInfo) {
			reported := []time.Duration{40 * ms, 190 * ms}[i] // The reported average lags.
			return []time.Duration{40 * ms, 500 * ms}[i], pool.DoneInfo{HasReport: true, Report: loadreport.Report{Latency: reported}}
		})
		if e := fixture.EndpointStatuses()[1]; e.Latency < 450*ms || e.Latency > 500*ms || !e.Degraded {
			t.Errorf("the slowed one is %+v", e)
		}
	})
}

func TestDegradedStatusDecaysWhileIdle(t *testing.T) {
	for name, duration := range map[string]time.Duration{"an error": ms, "a timeout": 2 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			fixture := newFixture(t)
			fixture.Update(newView(0, 0))
			fixture.measureShares(t, 1, 300, serveWithLatencies(2*ms, 2*ms))
			time.Sleep(time.Minute)
			pickResult := fixture.pick(t, pool.PickInfo{})
			time.Sleep(duration)
			pickResult.Done(pool.DoneInfo{Outcome: pool.Failed})
			isDegraded := func(e pool.EndpointStatus) bool { return e.Degraded }
			if all := fixture.EndpointStatuses(); !slices.ContainsFunc(all, isDegraded) {
				t.Errorf("right after %s: %+v", name, all)
			}
			time.Sleep(time.Minute)
			if all := fixture.EndpointStatuses(); slices.ContainsFunc(all, isDegraded) {
				t.Errorf("a minute after %s: %+v", name, all)
			}
		})
	}
}
