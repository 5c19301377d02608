//go:build linux

package main

import (
	"context"
	"testing"
)

func newStubExecutor(values ...int64) jobExecutor {
	return func(context.Context, job) (result, error) { return result{Rate: 1, Values: values}, nil }
}

func TestARepeatedValueFailsTheRun(t *testing.T) {
	if _, err := newDistinctRunner(newStubExecutor(1, 2, 1), "ids", "/a")(t.Context(), 1, false); err == nil {
		t.Error("expected an error for a value repeated within a run")
	}
	run := newDistinctRunner(newStubExecutor(2, 1, 3), "ids", "/a")
	if _, err := run(t.Context(), 1, false); err != nil {
		t.Error(err)
	}
	if _, err := run(t.Context(), 1, false); err == nil {
		t.Error("expected an error for values repeated in a second run")
	}
}

func TestAnIncorrectDrainFailsTheRun(t *testing.T) {
	fill := func(context.Context, string, int64) error { return nil }
	for name, c := range map[string]struct {
		consumers int
		values    []int64
		ok        bool
	}{
		"in order":                    {1, []int64{0, 1, 2}, true},
		"out of order, one consumer":  {1, []int64{1, 0, 2}, false},
		"out of order, two consumers": {2, []int64{1, 0, 2}, true},
		"an item twice":               {2, []int64{0, 1, 1}, false},
		"an item skipped":             {2, []int64{0, 1, 3}, false},
		"too few items":               {2, []int64{0, 1}, false},
	} {
		if _, err := newDrainRunner(newStubExecutor(c.values...), fill, "/a", 3)(t.Context(), c.consumers, false); (err == nil) != c.ok {
			t.Errorf("%s: error = %v, expected success: %t", name, err, c.ok)
		}
	}
}
