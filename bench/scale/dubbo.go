//go:build linux

package main

import (
	"encoding/json"
	"maps"
	"time"

	"github.com/usherlb/usher/bench/internal/stats"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/dubbo"
)

// measureDubbo registers the same instances in each layout, as Usher's providers do.
func measureDubbo(s *fixture) (stats.Table, error) {
	const native, oneLevel, twoLevels = "shop.Native", "shop.OneLevel", "shop.TwoLevels"
	f, err := s.startFleet(coldSize)
	if err != nil {
		return nil, err
	}
	owner, err := s.connect()
	if err != nil {
		return nil, err
	}
	layout := dubbo.Layout{Version: "1.0.0"}
	nodes := map[string][]byte{}
	for i, address := range f.addresses {
		inst := registry.Instance{
			Address: address, Protocol: registry.ProtocolGRPC,
			Load: new(0), Connections: new(12), Weight: new(registry.DefaultWeight), Probe: true,
			Metadata: map[string]string{"version": layout.Version}, Started: time.Now(),
		}
		if nodes[getInstancePath(native, i)], err = json.Marshal(inst); err != nil {
			return nil, err
		}
		for _, inst.Service = range []string{oneLevel, twoLevels} {
			publication, err := layout.Encode(inst)
			// Without the mapping that Prepare writes, consumers cannot find the application-level instances.
			if err == nil && i == 0 && inst.Service == twoLevels {
				err = publication.Prepare(s.ctx, owner.Zoo())
			}
			if err != nil {
				return nil, err
			}
			maps.Copy(nodes, publication.Nodes)
		}
	}
	if err := s.createNodes(owner.Zoo(), nodes); err != nil {
		return nil, err
	}
	rows := []coldRow{
		{name: "Native", load: s.newViewLoader(native, nil)},
		{name: "Dubbo, interface level", load: s.newViewLoader(oneLevel, layout)},
		{name: "Dubbo, both levels", load: s.newViewLoader(twoLevels, layout)},
	}
	if err := s.timeLoads(rows); err != nil {
		return nil, err
	}
	table := stats.Table{{"Layout", "ms", "÷ native"}}
	for _, row := range rows {
		table = append(table, []string{row.name, row.times.String(), stats.Format(row.times.Median() / rows[0].times.Median())})
	}
	return table, nil
}
