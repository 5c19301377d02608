//go:build linux

package main

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"
)

const (
	window       = 800 * time.Millisecond
	warmUpWindow = 2 * time.Second
	warmUpItems  = 3_000
	queueLimit   = 50_000
)

// part is one table. Its first variant is Usher.
type part struct {
	name, title, unit string
	variants          []variant
}

// variant is one implementation of a part's recipe.
type variant struct {
	name string
	// contendedOnly marks a variant that differs from another only under contention.
	contendedOnly bool
	run           runner
}

// runner makes one run, checks its outcome and returns its rate.
type runner func(ctx context.Context, contenders int, warmUp bool) (float64, error)

func listParts(usher, curator jobExecutor, fill fillFunc, itemCount int64) []part {
	return []part{
		{"lock", "Lock hand-offs", "Hand-offs/s", []variant{
			{name: "Usher", run: newDistinctRunner(usher, "lock", "/usher-lock")},
			{name: "InterProcessMutex", run: newDistinctRunner(curator, "lock", "/curator-lock")},
		}},
		{"queue", fmt.Sprintf("Draining a queue of %d items", itemCount), "Items/s", []variant{
			{name: "Usher", run: newDrainRunner(usher, fill, "/usher-queue", itemCount)},
			{name: "SimpleDistributedQueue", run: newDrainRunner(curator, fill, "/curator-queue", itemCount)},
		}},
		{"ids", "Ids without blocks", "Ids/s", []variant{
			{name: "Usher", run: newDistinctRunner(usher, "ids", "/usher-ids")},
			{name: "DistributedAtomicLong", run: newDistinctRunner(curator, "ids", "/curator-ids")},
			{name: "The same, backing off", contendedOnly: true, run: newDistinctRunner(curator, "ids-backoff", "/curator-ids-backoff")},
			{name: "The same, promoted to a lock", contendedOnly: true, run: newDistinctRunner(curator, "ids-promoted", "/curator-ids-promoted")},
		}},
	}
}

// newDistinctRunner runs a recipe for a fixed time, and fails if any value is returned twice.
func newDistinctRunner(execute jobExecutor, recipe, path string) runner {
	seen := map[int64]bool{}
	return func(ctx context.Context, contenders int, warmUp bool) (float64, error) {
		j := job{recipe: recipe, path: path, contenders: contenders, count: math.MaxInt64, window: window}
		if warmUp {
			j.window = warmUpWindow
		}
		r, err := execute(ctx, j)
		if err != nil {
			return 0, err
		}
		for _, value := range r.Values {
			if seen[value] {
				return 0, fmt.Errorf("two operations returned the value %d", value)
			}
			seen[value] = true
		}
		return r.Rate, nil
	}
}

// fillFunc appends the items from 0 to n-1 to the queue at path.
type fillFunc func(ctx context.Context, path string, n int64) error

// newDrainRunner times a complete drain. It fails unless every item is delivered once, and in order to a single consumer.
func newDrainRunner(execute jobExecutor, fill fillFunc, path string, itemCount int64) runner {
	return func(ctx context.Context, contenders int, warmUp bool) (float64, error) {
		n := itemCount
		if warmUp {
			n = min(n, warmUpItems)
		}
		if err := fill(ctx, path, n); err != nil {
			return 0, err
		}
		r, err := execute(ctx, job{recipe: "take", path: path, contenders: contenders, count: n, window: math.MaxInt64})
		if err != nil {
			return 0, err
		}
		if int64(len(r.Values)) != n {
			return 0, fmt.Errorf("took %d items of %d", len(r.Values), n)
		}
		if contenders > 1 {
			slices.Sort(r.Values)
		}
		for i, item := range r.Values {
			if item != int64(i) {
				return 0, fmt.Errorf("took item %d, expected %d", item, i)
			}
		}
		return r.Rate, nil
	}
}
