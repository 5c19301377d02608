package stats

import (
	"fmt"
	"testing"
	"time"
)

func TestPercentile(t *testing.T) {
	var durations []time.Duration
	for d := range time.Duration(200) {
		durations = append(durations, 200-d)
	}
	for p, expected := range map[float64]time.Duration{0: 1, 50: 100, 99: 198, 99.9: 200, 100: 200} {
		if actual := Percentile(durations, p); actual != expected {
			t.Errorf("p%v = %d, expected %d", p, actual, expected)
		}
	}
}

func ExampleTable() {
	fmt.Print(Table{
		{"Runs", "Median (lowest–highest)"},
		{"odd", Sample{250, 1.234, 31}.String()},
		{"even", Sample{4, 1, 2, 9}.String()},
		{"a|b"},
	})
	// Output:
	// | Runs | Median (lowest–highest) |
	// | ---- | ----------------------- |
	// | odd  | 31.0 (1.23–250)         |
	// | even | 3.00 (1.00–9.00)        |
	// | a\|b |
}
