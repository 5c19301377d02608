//go:build linux

package main

import (
	_ "embed"
	"errors"
	"fmt"
	"time"

	"github.com/usherlb/usher/bench/internal/jvm"
	"github.com/usherlb/usher/bench/internal/stats"
	"github.com/usherlb/usher/registry"
)

const (
	coldService = "large"
	coldSize    = 5000
	// coldWarmUps is enough for the JIT compilers of Curator's and ZooKeeper's JVMs to reach a steady state.
	coldWarmUps      = 20
	coldLoadInterval = 100 * time.Millisecond
)

//go:embed ColdCache.java
var coldCacheSource []byte

// loader loads a service on a new session, which is established before the clock starts.
type loader func() (instances int, elapsed time.Duration, err error)

type coldRow struct {
	name  string
	load  loader
	times stats.Sample
}

func measureCold(s *fixture) (stats.Table, error) {
	f, err := s.startFleet(coldSize)
	if err != nil {
		return nil, err
	}
	owner, err := s.connect()
	if err != nil {
		return nil, err
	}
	if err := s.registerInstances(owner.Zoo(), coldService, f.addresses); err != nil {
		return nil, err
	}
	curator, err := s.startCurator()
	if err != nil {
		return nil, err
	}
	rows := []coldRow{{name: "Usher", load: s.newViewLoader(coldService, nil)}, {name: "Curator ServiceCache", load: curator}}
	if err := s.timeLoads(rows); err != nil {
		return nil, err
	}
	table := stats.Table{{"Client", "ms", "Curator ÷ this"}}
	for _, row := range rows {
		table = append(table, []string{row.name, row.times.String(), stats.Format(rows[1].times.Median() / row.times.Median())})
	}
	return table, nil
}

// timeLoads fills in the times of rows, interleaving their runs.
func (s *fixture) timeLoads(rows []coldRow) error {
	for run := -coldWarmUps; run < s.runCount; run++ {
		for i, row := range rows {
			instances, elapsed, err := row.load()
			if err != nil {
				return fmt.Errorf("%s: %w", row.name, err)
			}
			if instances != coldSize {
				return fmt.Errorf("%s loaded %d instances of %d", row.name, instances, coldSize)
			}
			if run >= 0 {
				rows[i].times = append(rows[i].times, toMilliseconds(elapsed))
			}
			time.Sleep(coldLoadInterval) // The server drops the session's watches meanwhile.
		}
	}
	return nil
}

func (s *fixture) newViewLoader(service string, layout registry.Layout) loader {
	return func() (instances int, elapsed time.Duration, err error) {
		c, err := s.connect()
		if err != nil {
			return 0, 0, err
		}
		defer c.Close()
		start := time.Now()
		w, err := c.Watch(service, registry.From(layout))
		if err != nil {
			return 0, 0, err
		}
		view, err := w.Next(s.ctx, nil)
		if err != nil {
			return 0, 0, err
		}
		return len(view.Instances), time.Since(start), errors.Join(view.Problems...)
	}
}

// startCurator compiles and starts ColdCache.java.
func (s *fixture) startCurator() (loader, error) {
	java, err := jvm.StartCurator(s.ctx, s.dir, "ColdCache", coldCacheSource, s.getConnectString())
	if err != nil {
		return nil, err
	}
	s.onClose(java.Close)
	return func() (instances int, elapsed time.Duration, err error) {
		response, err := java.RoundTrip(coldService)
		if err == nil {
			_, err = fmt.Sscan(response, &instances, &elapsed)
		}
		return instances, elapsed, err
	}, nil
}
