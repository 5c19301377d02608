package events

import (
	"cmp"
	"container/list"
	"fmt"
	"slices"
	"time"

	"github.com/usherlb/usher/registry"
)

const (
	// departureRetention is how long an instance is retained after it leaves the registry.
	departureRetention = 10 * time.Minute
	// maxDepartures bounds the retained instances. The oldest is evicted first.
	maxDepartures = 10_000
	// reuseWindow is how long after the end of an instance's downtime a new registration of its address
	// still counts as address reuse: a health check may find the new process before that process registers.
	reuseWindow = 10 * time.Second
)

// Departure is an instance that left the registry in the last ten minutes, and has not returned.
type Departure struct {
	Service string    `json:"-"`
	Address string    `json:"address"`
	Time    time.Time `json:"time"`
	// Kind is KindExit or KindExpiry.
	Kind Kind `json:"kind"`
}

// AddressReuse is an address that NewService registered while the instance of Service
// there was down. Both list it, so requests for Service probably reach NewService.
type AddressReuse struct {
	Address    string `json:"address"`
	Service    string `json:"service"`
	NewService string `json:"newService"`
}

// String describes the reuse to an operator.
func (r AddressReuse) String() string {
	return fmt.Sprintf("%[1]s is listed under %[2]s, but %[3]s registered that address while the instance of %[2]s was down, "+
		"so requests for %[2]s may reach %[3]s", r.Address, r.Service, r.NewService)
}

// membership tracks which services are, or recently were, registered at each address.
type membership struct {
	byAddress map[string][]*listing
	departed  list.List // of *listing, oldest first
	// reused holds the listings whose address another service registered during their downtime, with that service's listing.
	reused map[*listing]*listing
}

// listing is the history of one address under one service.
type listing struct {
	Departure               // Time and Kind are set only with element
	element   *list.Element // in membership.departed; nil while registered
	id        string        // the latest Instance.ID
	// isVerified is set if probes confirm the identity of the process at the address.
	isVerified    bool
	isUnreachable bool
	recoveredAt   time.Time // the end of the last downtime
}

func (l *listing) isRegistered() bool { return l.element == nil }

func (l *listing) isDown() bool { return !l.isRegistered() || l.isUnreachable }

func (m *membership) findListing(service, address string) *listing {
	for _, l := range m.byAddress[address] {
		if l.Service == service {
			return l
		}
	}
	return nil
}

// add marks inst as registered, and returns the address reuse that this reveals.
func (m *membership) add(service string, inst *registry.Instance, now time.Time) (reuses []AddressReuse) {
	if m.byAddress == nil {
		m.byAddress, m.reused = map[string][]*listing{}, map[*listing]*listing{}
	}
	added := m.findListing(service, inst.Address)
	if added == nil {
		added = &listing{Service: service, Address: inst.Address}
		for _, other := range m.byAddress[inst.Address] {
			if other.isDown() || now.Sub(other.recoveredAt) < reuseWindow {
				m.reused[other] = added
			}
		}
		m.byAddress[inst.Address] = append(m.byAddress[inst.Address], added)
	}
	if !added.isRegistered() {
		m.departed.Remove(added.element)
		added.element, added.isUnreachable, added.recoveredAt = nil, false, now
	}
	if inst.ID != added.id { // A new process made the registration, so it is not a stale one of the previous process.
		delete(m.reused, added)
		added.recoveredAt = time.Time{}
	}
	added.id, added.isVerified = inst.ID, inst.Probe && inst.ID != ""
	for _, l := range m.byAddress[inst.Address] {
		if reuse, isActive := m.getReuse(l); isActive && (l == added || m.reused[l] == added) {
			reuses = append(reuses, reuse)
		}
	}
	return reuses
}

// getReuse reports whether l and the service that reused its address are both registered.
func (m *membership) getReuse(l *listing) (AddressReuse, bool) {
	successor := m.reused[l]
	if successor == nil || l.isVerified || !l.isRegistered() || !successor.isRegistered() {
		return AddressReuse{}, false
	}
	return AddressReuse{Address: l.Address, Service: l.Service, NewService: successor.Service}, true
}

func (m *membership) remove(service, address string, kind Kind, now time.Time) {
	removed := m.findListing(service, address)
	if removed == nil || !removed.isRegistered() {
		return
	}
	removed.Time, removed.Kind = now, kind
	removed.element = m.departed.PushBack(removed)
	for _, other := range m.byAddress[address] {
		if m.reused[other] == removed {
			delete(m.reused, other)
		}
	}
	m.evict(now)
}

func (m *membership) setReachable(service, address string, isReachable bool, now time.Time) {
	l := m.findListing(service, address)
	if l == nil {
		return
	}
	if l.isUnreachable && isReachable {
		l.recoveredAt = now
	}
	l.isUnreachable = !isReachable
}

// evict applies departureRetention and maxDepartures.
func (m *membership) evict(now time.Time) {
	for m.departed.Len() > 0 {
		oldest := m.departed.Front().Value.(*listing)
		if m.departed.Len() <= maxDepartures && now.Sub(oldest.Time) < departureRetention {
			return
		}
		m.departed.Remove(oldest.element)
		delete(m.reused, oldest)
		m.byAddress[oldest.Address] = slices.DeleteFunc(m.byAddress[oldest.Address], func(l *listing) bool { return l == oldest })
		if len(m.byAddress[oldest.Address]) == 0 {
			delete(m.byAddress, oldest.Address)
		}
	}
}

// Departures returns the instances that left within departureRetention and have not returned, oldest first.
func (h *History) Departures() (departures []Departure) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.membership.evict(time.Now())
	for e := h.membership.departed.Front(); e != nil; e = e.Next() {
		departures = append(departures, e.Value.(*listing).Departure)
	}
	return departures
}

// AddressReuses returns the address reuses in effect, sorted by address.
func (h *History) AddressReuses() (reuses []AddressReuse) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for reused := range h.membership.reused {
		if reuse, isActive := h.membership.getReuse(reused); isActive {
			reuses = append(reuses, reuse)
		}
	}
	slices.SortFunc(reuses, func(a, b AddressReuse) int {
		return cmp.Or(cmp.Compare(a.Address, b.Address), cmp.Compare(a.Service, b.Service))
	})
	return reuses
}
