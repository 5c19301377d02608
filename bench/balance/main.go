//go:build linux

// Balance measures Usher's balancing against grpc-go's policies, Kratos and HAProxy, and prints Markdown tables.
//
//	go run -C bench ./balance [-scenarios tail,cpu] [-policies usher,kratos] [-runs 5] [-duration 3s] [-chart FILE.svg]
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/usherlb/usher/bench/internal/harness"
)

const minServiceTime = 100 * time.Microsecond

// bench is one invocation of the benchmark.
type bench struct {
	policies         []policy
	policiesNamed    bool // by -policies
	hedgeFactor      float64
	runCount         int
	warmUp, duration time.Duration
	serviceTime      time.Duration // overrides the scenarios' mean, if not 0
	handlerCPU       time.Duration // overrides calibration, if not 0
	seed             uint64
	chartPath        string

	dir string // holds the usher command and the processes' files
}

func main() {
	log.SetFlags(0)
	var b bench
	scenarioNames := flag.String("scenarios", "", "comma-separated `names` of scenarios or groups (default all)")
	policyNames := flag.String("policies", "", "comma-separated `names` of policies (default all, with the variants in their own groups only)")
	flag.IntVar(&b.runCount, "runs", 5, "runs of each policy")
	flag.DurationVar(&b.duration, "duration", 3*time.Second, "measured length of a run")
	flag.DurationVar(&b.warmUp, "warmup", 0, "unmeasured load at the start of a run (default 1s, or 6s where peers need that to converge)")
	flag.DurationVar(&b.serviceTime, "service-time", 0, "mean service time, in place of the scenario's; the call rate follows")
	flag.Float64Var(&b.hedgeFactor, "hedge-factor", defaultHedgeFactor, "delay of the peers' hedges, as a multiple of the mean service time")
	flag.DurationVar(&b.handlerCPU, "handler-cpu", 0, `CPU time that a server spends on each call (default none, or calibrated in the scenario "busy")`)
	flag.Uint64Var(&b.seed, "seed", 1, "seed of the arrivals, service times and disturbances")
	flag.StringVar(&b.chartPath, "chart", "", `write a chart of the p99s of the group "tail" to an SVG `+"`file`")
	flag.Usage = printHelp
	flag.Parse()

	if err := b.run(*scenarioNames, *policyNames); err != nil {
		log.Fatal(err)
	}
}

func printHelp() {
	fmt.Fprintln(os.Stderr, "usage: go run -C bench ./balance [flags]")
	flag.PrintDefaults()
	fmt.Fprintln(os.Stderr, "\npolicies:")
	for _, p := range policies {
		fmt.Fprintf(os.Stderr, "  %-23s %s\n", p.name, p.title)
	}
	fmt.Fprintln(os.Stderr, "\nscenarios and their groups:")
	for _, s := range listScenarios() {
		fmt.Fprintf(os.Stderr, "  %-23s %-9s %s\n", s.name, s.group, s.title)
	}
}

func (b *bench) run(scenarioNames, policyNames string) error {
	selected, err := harness.Select(listScenarios(), scenarioNames, func(s scenario) []string { return []string{s.name, s.group} })
	if err != nil {
		return fmt.Errorf("-scenarios: %w", err)
	}
	if b.policies, err = harness.Select(policies, policyNames, func(p policy) []string { return []string{p.name} }); err != nil {
		return fmt.Errorf("-policies: %w", err)
	}
	b.policiesNamed = policyNames != ""
	if err := b.validateFlags(selected); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if b.dir, err = os.MkdirTemp("", "usher-bench"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	if err := b.preparePrograms(ctx, selected); err != nil {
		return err
	}

	fmt.Printf("Median (lowest–highest) of %d runs of %v; seed %d; %d cores; %s.\n",
		b.runCount, b.duration, b.seed, runtime.NumCPU(), runtime.Version())
	var charted []comparison
	for _, s := range selected {
		if s.kind == pickOnly {
			if err := printPickCost(ctx, s, b.runCount); err != nil {
				return err
			}
			continue
		}
		c, err := b.measureScenario(ctx, s)
		if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		if len(c.rows) == 0 {
			log.Printf("%s: skipped, since none of the selected policies supports it", s.name)
			continue
		}
		fmt.Print(c)
		if b.chartPath != "" && s.group == chartedGroup {
			charted = append(charted, c)
			if err := os.WriteFile(b.chartPath, renderChart(charted), 0o644); err != nil {
				return err
			}
		}
	}
	return nil
}

// validateFlags rejects invalid flags, before anything is built.
func (b *bench) validateFlags(selected []scenario) error {
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q; separate names with commas", flag.Arg(0))
	case b.runCount < 1 || b.duration < 100*time.Millisecond || b.warmUp < 0:
		return errors.New("-runs must be positive, -duration at least 100ms and -warmup not negative")
	case !(b.hedgeFactor > 0 && b.hedgeFactor <= 1000):
		return errors.New("-hedge-factor must be above 0 and at most 1000")
	case b.handlerCPU < 0 || b.handlerCPU > 10*time.Millisecond:
		return errors.New("-handler-cpu must be between 0 and 10ms")
	case b.serviceTime != 0 && (b.serviceTime < minServiceTime || b.serviceTime > callTimeout/2):
		return fmt.Errorf("-service-time must be between %v and %v", minServiceTime, callTimeout/2)
	case b.chartPath != "" && !slices.ContainsFunc(selected, func(s scenario) bool { return s.group == chartedGroup }):
		return fmt.Errorf("-chart needs a scenario of the group %q", chartedGroup)
	}
	return nil
}

// listPolicies returns the selected policies that run in s.
func (b *bench) listPolicies(s scenario) []policy {
	var selected []policy
	for _, p := range b.policies {
		if slices.Contains(p.kinds, s.kind) && (b.policiesNamed || p.isDefaultFor(s)) {
			selected = append(selected, p)
		}
	}
	return selected
}

// measureScenario interleaves the runs of the policies. All runs of one round use the same plan.
func (b *bench) measureScenario(ctx context.Context, s scenario) (comparison, error) {
	c := comparison{scenario: s, warmUp: cmp.Or(b.warmUp, s.getDefaultWarmUp())}
	for _, p := range b.listPolicies(s) {
		c.rows = append(c.rows, row{policy: p})
	}
	if len(c.rows) == 0 {
		return c, nil
	}
	c.meanServiceTime, c.handlerCPU = cmp.Or(b.serviceTime, s.meanServiceTime), b.handlerCPU
	if s.busyPercent != 0 && b.handlerCPU == 0 {
		var err error
		c.handlerCPU, err = b.calibrateHandlerCPU(ctx, c.scenario)
		if err != nil {
			return c, err
		}
	}
	for round := range b.runCount {
		plan := newPlan(c.scenario, c.warmUp, b.duration, b.seed, uint64(round))
		for offset := range c.rows {
			r := &c.rows[(round+offset)%len(c.rows)]
			result, err := b.runOnce(ctx, plan, r.policy)
			err = errors.Join(err, ctx.Err())
			if err != nil {
				return c, fmt.Errorf("%s: %w", r.policy.name, err)
			}
			r.results = append(r.results, result)
		}
	}
	return c, nil
}
