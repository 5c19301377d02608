//go:build linux

package main

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/usherlb/usher/bench/internal/stats"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/zoo"
)

const (
	changeWatchers = 5
	changesPerRun  = 10
)

// changeFunc makes the nth change of its kind, and returns a predicate that matches a view containing it.
type changeFunc func(n int) (isApplied func(*registry.View) bool, err error)

func measureChange(s *fixture) (stats.Table, error) {
	table := stats.Table{{"Change", "Instances", "Requests", "KiB read", "CPU ms"}}
	for _, size := range []int{500, 5000} {
		rows, err := s.measureChangeRows(size)
		if err != nil {
			return nil, err
		}
		table = append(table, rows...)
	}
	return table, nil
}

func (s *fixture) measureChangeRows(size int) (rows stats.Table, err error) {
	service := fmt.Sprint("of", size)
	f, err := s.startFleet(size + s.runCount*changesPerRun)
	if err != nil {
		return nil, err
	}
	owner, err := s.connect()
	if err != nil {
		return nil, err
	}
	if err := s.registerInstances(owner.Zoo(), service, f.addresses[:size]); err != nil {
		return nil, err
	}
	clients, watchers, err := s.startWatchers(changeWatchers, service, size)
	if err != nil {
		return nil, err
	}
	defer closeAll(clients)

	join := func(n int) (func(*registry.View) bool, error) {
		i := size + n
		_, err := owner.Zoo().Create(s.ctx, getInstancePath(service, i), encodeInstance(service, i, f.addresses[i], 0), zoo.Ephemeral)
		return hasInstanceCount(i + 1), err
	}
	load := func(n int) (func(*registry.View) bool, error) {
		_, err := owner.Zoo().Set(s.ctx, getInstancePath(service, 0), encodeInstance(service, 0, f.addresses[0], n+1), zoo.AnyVersion)
		return func(v *registry.View) bool {
			i, found := slices.BinarySearchFunc(v.Instances, f.addresses[0], func(inst registry.Instance, address string) int {
				return strings.Compare(inst.Address, address)
			})
			return found && *v.Instances[i].Load == n+1
		}, err
	}
	for _, kind := range []struct {
		name   string
		change changeFunc
	}{{"An instance joins", join}, {"Its load changes", load}} {
		costs, err := s.measureChangeCosts(watchers, kind.change)
		if err != nil {
			return nil, err
		}
		rows = append(rows, append([]string{kind.name, fmt.Sprint(size)}, costs...))
	}
	return rows, nil
}

// measureChangeCosts makes changes one at a time, so that no two are batched.
func (s *fixture) measureChangeCosts(watchers []*registry.Watcher, makeChange changeFunc) ([]string, error) {
	var requests, kib, cpu stats.Sample
	for run := range s.runCount {
		before, err := s.zk.readCounters(s.name)
		if err != nil {
			return nil, err
		}
		cpuBefore := getProcessCPU()
		for n := range changesPerRun {
			isApplied, err := makeChange(run*changesPerRun + n)
			for _, w := range watchers {
				if err == nil {
					err = waitForView(s.ctx, w, isApplied)
				}
			}
			if err != nil {
				return nil, err
			}
		}
		used := getProcessCPU() - cpuBefore
		after, err := s.zk.readCounters(s.name)
		if err != nil {
			return nil, err
		}
		const observationCount = changesPerRun * changeWatchers
		requests = append(requests, (after.reads-before.reads)/observationCount)
		kib = append(kib, (after.readBytes-before.readBytes)/1024/observationCount)
		cpu = append(cpu, toMilliseconds(used)/observationCount)
	}
	return []string{requests.String(), kib.String(), cpu.String()}, nil
}

func getProcessCPU() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It fails only for bad arguments.
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
