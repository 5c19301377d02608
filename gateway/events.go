package gateway

import "github.com/usherlb/usher/gateway/internal/events"

// Event is an entry of the gateway's event history.
type Event = events.Event

// EventKind classifies an Event.
type EventKind = events.Kind

// The kinds of Event.
const (
	EventStart        = events.KindStart        // the gateway started
	EventJoin         = events.KindJoin         // an instance registered
	EventExit         = events.KindExit         // an instance deregistered
	EventExpiry       = events.KindExpiry       // an instance's znode disappeared without deregistration
	EventDown         = events.KindDown         // an instance is unreachable or unhealthy
	EventEjection     = events.KindEjection     // an instance was ejected for failing calls
	EventRecovery     = events.KindRecovery     // an instance is usable after KindDown or KindEjection
	EventSettings     = events.KindSettings     // a service's settings changed
	EventConflict     = events.KindConflict     // two services declare one route
	EventAddressReuse = events.KindAddressReuse // see AddressReuse
	EventReload       = events.KindReload       // a configuration was applied or rejected
	EventZooKeeper    = events.KindZooKeeper    // the ZooKeeper connection was lost or restored
)

// Departure is an instance that left the registry in the last ten minutes, and has not returned.
type Departure = events.Departure

// AddressReuse is an address that NewService registered while the instance of Service
// there was down. Both list it, so requests for Service probably reach NewService.
type AddressReuse = events.AddressReuse

// Events returns the retained events whose ID exceeds afterID, oldest first, and the ID
// of the newest event. The gateway retains up to 5,000, in memory.
func (g *Gateway) Events(afterID uint64) (newEvents []Event, lastID uint64) {
	return g.events.ListAfter(afterID)
}

// RecordReloadError adds a failed reload to the event history. Reload records only its successes.
func (g *Gateway) RecordReloadError(err error) { g.events.RecordReload(err) }

// Departures returns the instances that left in the last ten minutes and have not returned, oldest first.
func (g *Gateway) Departures() []Departure { return g.events.Departures() }

// AddressReuses returns the address reuses in effect, sorted by address.
func (g *Gateway) AddressReuses() []AddressReuse { return g.events.AddressReuses() }
