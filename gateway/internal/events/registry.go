package events

import (
	"errors"
	"slices"
	"time"

	"github.com/usherlb/usher/registry"
)

// RecordCatalog records the differences between two catalogs. The first catalog, for which previous is nil, produces no events.
func (h *History) RecordCatalog(previous, current *registry.Catalog) {
	if previous == nil {
		for _, view := range current.Services {
			h.RecordView(nil, view)
		}
		return
	}
	type transition struct{ previous, current *registry.View }
	var transitions []transition
	for name, view := range current.Services {
		if old := previous.Services[name]; old == nil {
			transitions = append(transitions, transition{&registry.View{Service: name}, view})
		} else if !view.EqualIgnoringLoad(old) {
			transitions = append(transitions, transition{old, view})
		}
	}
	for name, view := range previous.Services {
		if current.Services[name] == nil {
			transitions = append(transitions, transition{view, &registry.View{Service: name, Settings: view.Settings}})
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	// Departures come first, so that an address that moves between services is seen as free.
	for _, t := range transitions {
		h.recordDeparturesLocked(t.previous, t.current)
	}
	for _, t := range transitions {
		h.recordJoinsLocked(t.previous, t.current)
		h.recordSettingsLocked(t.previous, t.current)
	}
}

// RecordView records the differences between two views of one service. The first view, for which previous is nil, produces no events.
func (h *History) RecordView(previous, current *registry.View) {
	if current == nil || current.EqualIgnoringLoad(previous) {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if previous == nil {
		for i := range current.Instances {
			h.membership.add(current.Service, &current.Instances[i], time.Now())
		}
		return
	}
	h.recordDeparturesLocked(previous, current)
	h.recordJoinsLocked(previous, current)
	h.recordSettingsLocked(previous, current)
}

// indexInstances returns one instance of view per address.
func indexInstances(view *registry.View) map[string]*registry.Instance {
	index := make(map[string]*registry.Instance, len(view.Instances))
	for i := range view.Instances {
		index[view.Instances[i].Address] = &view.Instances[i]
	}
	return index
}

func (h *History) recordDeparturesLocked(previous, current *registry.View) {
	remaining := indexInstances(current)
	for i, inst := range previous.Instances {
		if remaining[inst.Address] != nil {
			continue
		}
		remaining[inst.Address] = &previous.Instances[i] // Variants share one event.
		event := Event{Service: current.Service, Address: inst.Address}
		if _, hasLeft := slices.BinarySearch(current.Left, inst.Address); hasLeft {
			event.Kind, event.Message = KindExit, inst.Address+" deregistered"
		} else {
			event.Kind, event.Warning = KindExpiry, true
			event.Message = inst.Address + " disappeared without deregistering: its session expired or its znode was deleted"
		}
		h.membership.remove(current.Service, inst.Address, event.Kind, time.Now())
		h.recordLocked(event)
	}
}

func (h *History) recordJoinsLocked(previous, current *registry.View) {
	known := indexInstances(previous)
	for i := range current.Instances {
		inst := &current.Instances[i]
		message := inst.Address + " registered"
		if old := known[inst.Address]; old != nil {
			if old.ID == inst.ID || old.Variant != inst.Variant {
				continue
			}
			message += " again, as a new process"
		}
		known[inst.Address] = inst
		h.recordLocked(Event{Kind: KindJoin, Service: current.Service, Address: inst.Address, Message: message})
		for _, reuse := range h.membership.add(current.Service, inst, time.Now()) {
			h.recordLocked(Event{Kind: KindAddressReuse, Service: reuse.Service, Address: reuse.Address, Message: reuse.String(), Warning: true})
		}
	}
}

func hasLostSettings(view *registry.View) bool {
	return errors.Is(errors.Join(view.Problems...), registry.ErrSettingsLost)
}

func (h *History) recordSettingsLocked(previous, current *registry.View) {
	if hasLostSettings(current) && !hasLostSettings(previous) {
		h.recordLocked(Event{Kind: KindSettings, Service: current.Service, Message: registry.ErrSettingsLost.Error(), Warning: true})
		return
	}
	for _, event := range diffSettings(previous.Settings, current.Settings) {
		event.Kind, event.Service = KindSettings, current.Service
		h.recordLocked(event)
	}
}
