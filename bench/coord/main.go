//go:build linux

// Coord measures Usher's recipes beside Curator's on Apache ZooKeeper, and prints Markdown tables.
//
//	go run -C bench ./coord [-parts lock,queue,ids] [-runs 5] [-items 10000]
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/usherlb/usher/bench/internal/harness"
	"github.com/usherlb/usher/bench/internal/jvm"
	"github.com/usherlb/usher/bench/internal/proc"
	"github.com/usherlb/usher/bench/internal/stats"
)

const (
	// sessionCount is the maximum number of contenders.
	sessionCount = 32
	// roundTimeout ends a benchmark that hangs.
	roundTimeout = 10 * time.Minute
)

func main() {
	log.SetFlags(0)
	names := flag.String("parts", "", "comma-separated `names` from lock, queue and ids (default all)")
	runCount := flag.Int("runs", 5, "measured runs of each row")
	itemCount := flag.Int64("items", 10_000, "`length` of the queue to drain")
	flag.Parse()
	if err := run(*names, *runCount, *itemCount); err != nil {
		log.Fatal(err)
	}
}

func run(names string, runCount int, itemCount int64) error {
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q; separate names with commas", flag.Arg(0))
	case runCount < 1:
		return errors.New("-runs must be positive")
	case itemCount < 1 || itemCount > queueLimit:
		return fmt.Errorf("-items must be from 1 to %d", queueLimit)
	}
	err := errors.Join(proc.RequireProgram("taskset", "apt-get install util-linux"), proc.RequireProgram("javac", "apt-get install default-jdk-headless"))
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, time.Duration(runCount+1)*roundTimeout)
	defer cancel()
	cores, err := proc.GetAllowedCores()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "usher-bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	zk, err := jvm.StartZooKeeper(ctx, dir, cores)
	if err != nil {
		return err
	}
	defer zk.Kill()
	java, err := jvm.StartCurator(ctx, dir, "Recipes", recipesSource, zk.Address, strconv.Itoa(sessionCount))
	if err != nil {
		return err
	}
	defer java.Close()
	var u usherExecutor
	defer u.close()
	if err := u.connect(ctx, zk.Address); err != nil {
		return err
	}
	selected, err := harness.Select(listParts(u.execute, newCuratorExecutor(java), u.fillQueue, itemCount), names, func(p part) []string { return []string{p.name} })
	if err != nil {
		return fmt.Errorf("-parts: %w", err)
	}

	fmt.Printf("Apache ZooKeeper %s, standalone; %s; %d cores for everything. Median (lowest–highest) of %d runs.\n",
		zk.Version, runtime.Version(), len(cores), runCount)
	for _, p := range selected {
		table := stats.Table{{"Contenders", "Client", p.unit, "÷ Curator's best"}}
		for _, contenders := range []int{1, sessionCount} {
			rows, err := p.measure(ctx, contenders, runCount)
			if err != nil {
				return fmt.Errorf("%s with %d contenders: %w", p.name, contenders, err)
			}
			table = append(table, rows...)
		}
		fmt.Printf("\n### %s\n\n%s", p.title, table)
	}
	return nil
}

// measure interleaves the runs of the variants, after a warm-up round, and returns a row for each.
func (p part) measure(ctx context.Context, contenders, runCount int) (rows stats.Table, _ error) {
	variants := slices.DeleteFunc(slices.Clone(p.variants), func(e variant) bool { return e.contendedOnly && contenders == 1 })
	rates := make([]stats.Sample, len(variants))
	for round := range runCount + 1 {
		for i, e := range variants {
			rate, err := e.run(ctx, contenders, round == 0)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", e.name, err)
			}
			log.Printf("%s, %d contenders, round %d of %d: %s %s", p.name, contenders, round, runCount, e.name, stats.Format(rate))
			if round > 0 {
				rates[i] = append(rates[i], rate)
			}
		}
	}
	best := slices.Max(stats.Collect(rates[1:], stats.Sample.Median))
	for i, e := range variants {
		rows = append(rows, []string{strconv.Itoa(contenders), e.name, rates[i].String(), stats.Format(rates[i].Median() / best)})
	}
	return rows, nil
}
