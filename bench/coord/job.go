//go:build linux

package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"time"

	"github.com/usherlb/usher/bench/internal/jvm"
)

// job makes contenders repeat one operation of a recipe, count times in total, or
// until window has elapsed.
type job struct {
	recipe, path string
	contenders   int
	count        int64
	window       time.Duration
}

// result is the outcome of a job.
type result struct {
	// Rate is operations per second. Operations that end after the window do not count, nor does their time.
	Rate float64 `json:"rate"`
	// Values has one value from each operation: the counter that a holder read, an item or an id.
	Values []int64 `json:"values"`
}

// jobExecutor executes jobs with one library.
type jobExecutor func(context.Context, job) (result, error)

//go:embed Recipes.java
var recipesSource []byte

func newCuratorExecutor(java *jvm.Program) jobExecutor {
	return func(_ context.Context, j job) (r result, err error) {
		response, err := java.RoundTrip(fmt.Sprintf("%s %s %d %d %d", j.recipe, j.path, j.contenders, j.count, j.window))
		if err == nil {
			err = json.Unmarshal([]byte(response), &r)
		}
		return r, err
	}
}
