package admin

import (
	"fmt"
	"testing"
	"time"
)

func TestTimeSeriesFillsSkippedTicksAndExpires(t *testing.T) {
	t.Parallel()
	var series timeSeries
	series.record(0, 0, sample{requests: 1000})
	series.record(1, time.Second, sample{requests: 1010})
	series.record(4, 3*time.Second, sample{requests: 1016})
	series.record(5, time.Second, sample{requests: 3}) // The counter restarted.
	if rates := fmt.Sprint(series.export(6).RequestsPerSecond); rates != "[10 2 2 2 3 3]" {
		t.Errorf("rates = %s, expected [10 2 2 2 3 3]", rates)
	}
	for tick := 6; tick < 5+historyLength; tick++ {
		series.record(tick, time.Second, sample{requests: 3})
	}
	if rates := series.export(4 + historyLength).RequestsPerSecond; len(rates) != historyLength || rates[0] != 3 || rates[1] != 0 {
		t.Errorf("rates = %v, expected 3 and then zeros", rates)
	}
	series.record(5+historyLength, time.Second, sample{requests: 3})
	if series.points != nil {
		t.Error("an idle series retains its points")
	}
}
