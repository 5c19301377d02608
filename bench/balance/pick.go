//go:build linux

package main

import (
	"context"
	"fmt"
	"regexp"
	"strconv"

	"github.com/usherlb/usher/bench/internal/harness"
	"github.com/usherlb/usher/bench/internal/stats"
)

var benchmarkLine = regexp.MustCompile(`(?m)^Benchmark(\S+)\s+\d+\s+([\d.]+) ns/op\s+\d+ B/op\s+(\d+) allocs/op`)

// printPickCost runs the pool's own benchmarks on one core, since a pick involves no connection.
func printPickCost(ctx context.Context, s scenario, runs int) error {
	var names []string
	times, allocations := map[string]stats.Sample{}, map[string]stats.Sample{}
	for range runs {
		output, err := harness.RunGoInRoot(ctx, "test", "-run=^$", "-bench=Pick", "-benchmem", "-benchtime=200ms", "-cpu=1", "./internal/pool")
		if err != nil {
			return err
		}
		for _, line := range benchmarkLine.FindAllStringSubmatch(output, -1) {
			name := line[1]
			if times[name] == nil {
				names = append(names, name)
			}
			ns, _ := strconv.ParseFloat(line[2], 64) // benchmarkLine has validated both numbers.
			allocated, _ := strconv.ParseFloat(line[3], 64)
			times[name], allocations[name] = append(times[name], ns), append(allocations[name], allocated)
		}
	}
	table := stats.Table{{"Benchmark", "ns", "Allocations"}}
	for _, name := range names {
		table = append(table, []string{name, times[name].String(), fmt.Sprint(allocations[name].Median())})
	}
	fmt.Printf("\n### %s\n\n%s.\n\n%s", s.name, s.title, table)
	return nil
}
