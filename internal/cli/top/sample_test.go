package top

import (
	"testing"
	"time"

	"github.com/usherlb/usher/internal/admin"
)

func TestTopTurnsCountersIntoRates(t *testing.T) {
	t.Parallel()
	newSample := func(second int64, requests, first, other uint64) Sample {
		now := time.Unix(second, 0)
		return Sample{
			Time: now, Services: []admin.Summary{{Name: "idle"}, {Name: "busy", Requests: requests, LatencySumMs: 5 * float64(requests)}},
			details: map[string]admin.Service{"busy": {Time: now, Instances: []admin.Instance{{Address: "a", Calls: first}, {Address: "b", Calls: other}}}},
		}
	}
	for name, next := range map[string]Sample{"running": newSample(2, 240, 110, 130), "restarted": newSample(2, 80, 20, 60)} {
		last := newSample(0, 160, 90, 70)
		actual := next.ComputeRates(last).Services[0]
		if actual.Name != "busy" || actual.RequestRate != 40 || actual.MeanMs != 5 || actual.Backends[0].Share != 0.25 || actual.Backends[1].CallRate != 30 {
			t.Errorf("%s: %+v", name, actual)
		}
	}
}
