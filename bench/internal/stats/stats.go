// Package stats summarises repeated measurements and prints them as Markdown.
package stats

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"
)

// Sample holds one value from each run. Its methods require at least one.
type Sample []float64

// Collect returns the value of metric for each of runs.
func Collect[T any](runs []T, metric func(T) float64) Sample {
	s := make(Sample, len(runs))
	for i, run := range runs {
		s[i] = metric(run)
	}
	return s
}

// Median returns the middle value, or the mean of the middle two.
func (s Sample) Median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

// String returns the median and, in parentheses, the minimum and maximum.
func (s Sample) String() string {
	if len(s) == 1 {
		return Format(s[0])
	}
	return fmt.Sprintf("%s (%s–%s)", Format(s.Median()), Format(slices.Min(s)), Format(slices.Max(s)))
}

// Format writes x with at least three significant digits if it is 1 or more, and never an exponent.
func Format(x float64) string {
	decimals := 0
	switch size := math.Abs(x); {
	case size < 10:
		decimals = 2
	case size < 100:
		decimals = 1
	}
	return strconv.FormatFloat(x, 'f', decimals, 64)
}

// Percentile returns the least duration that p percent of durations do not exceed.
// It sorts durations, which must not be empty.
func Percentile(durations []time.Duration, p float64) time.Duration {
	slices.Sort(durations)
	rank := int(math.Ceil(p * float64(len(durations)) / 100))
	return durations[max(rank, 1)-1]
}
