//go:build linux

package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/usherlb/usher/bench/internal/stats"
	"github.com/usherlb/usher/registry"
)

const (
	trafficService   = "busy"
	trafficProviders = 500
	trafficWatchers  = 100
	trafficWindow    = 1500 * time.Millisecond
	trafficWarmUp    = 3 * time.Second
)

func measureTraffic(s *fixture) (stats.Table, error) {
	var oscillating atomic.Bool
	if err := s.startBusyProviders(&oscillating); err != nil {
		return nil, err
	}
	heapBefore, err := s.zk.measureLiveHeap(s.ctx)
	if err != nil {
		return nil, err
	}
	watchers, _, err := s.startWatchers(trafficWatchers, trafficService, trafficProviders)
	if err != nil {
		return nil, err
	}
	heapAfter, err := s.zk.measureLiveHeap(s.ctx)
	if err != nil {
		return nil, err
	}

	table := stats.Table{{"Load", "Watchers", "Writes/s", "Reads/s", "Notifications/s", "Packets in/s", "CPU, % of a core", "Watches", "Heap bytes/watch"}}
	measure := func(load string, watchers int, heapPerWatch string) error {
		rates, err := s.measureRates()
		table = append(table, slices.Concat([]string{load, fmt.Sprint(watchers)}, rates, []string{heapPerWatch}))
		return err
	}
	if err := measure("Steady", trafficWatchers, stats.Format((heapAfter-heapBefore)/(trafficWatchers*trafficProviders))); err != nil {
		return nil, err
	}
	oscillating.Store(true)
	if err := measure("Swinging", trafficWatchers, ""); err != nil {
		return nil, err
	}
	closeAll(watchers)
	if err := measure("Swinging", 0, ""); err != nil {
		return nil, err
	}
	return table, nil
}

// startBusyProviders registers providers, each with its own session, with scripted counters. A steady
// load is 100 ± 10 calls in flight; an oscillating one changes enough to cause a write at every sample.
func (s *fixture) startBusyProviders(oscillating *atomic.Bool) error {
	f, err := s.startFleet(trafficProviders)
	if err != nil {
		return err
	}
	clients, err := s.connectMany(trafficProviders)
	if err != nil {
		return err
	}
	for i, c := range clients {
		samples := 0
		counters := func() (load, connections int) {
			samples++
			load = 90 + rand.N(21)
			if oscillating.Load() && samples%2 == 0 {
				load *= 2
			}
			return load, trafficWatchers
		}
		r, err := c.Register(registry.Instance{Service: trafficService, Address: f.addresses[i]}, registry.WithCounters(counters))
		if err == nil {
			err = r.Wait(s.ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// measureRates samples the server's counters over successive windows.
func (s *fixture) measureRates() ([]string, error) {
	var samples []serverCounters
	for delay := trafficWarmUp; len(samples) <= s.runCount; delay = trafficWindow {
		if err := s.sleep(delay); err != nil {
			return nil, err
		}
		w, err := s.zk.readCounters(s.name)
		if err != nil {
			return nil, err
		}
		samples = append(samples, w)
	}
	perSecond := func(total func(serverCounters) float64) string {
		var rates stats.Sample
		for i, after := range samples[1:] {
			rates = append(rates, (total(after)-total(samples[i]))/after.at.Sub(samples[i].at).Seconds())
		}
		return rates.String()
	}
	return []string{
		perSecond(func(w serverCounters) float64 { return w.writes }),
		perSecond(func(w serverCounters) float64 { return w.reads }),
		perSecond(func(w serverCounters) float64 { return w.sent - w.received }),
		perSecond(func(w serverCounters) float64 { return w.received }),
		perSecond(func(w serverCounters) float64 { return 100 * w.cpu.Seconds() }),
		stats.Collect(samples[1:], func(w serverCounters) float64 { return w.watches }).String(),
	}, nil
}
