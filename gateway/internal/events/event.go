// Package events keeps a gateway's bounded, in-memory event history, and derives
// from it the instances that have recently left and the addresses that were reused.
package events

import "time"

// Kind classifies an Event.
type Kind string

// The kinds of Event.
const (
	KindStart        Kind = "start"         // the gateway started
	KindJoin         Kind = "join"          // an instance registered
	KindExit         Kind = "exit"          // an instance deregistered
	KindExpiry       Kind = "expiry"        // an instance's znode disappeared without deregistration
	KindDown         Kind = "down"          // an instance is unreachable or unhealthy
	KindEjection     Kind = "ejection"      // an instance was ejected for failing calls
	KindRecovery     Kind = "recovery"      // an instance is usable after KindDown or KindEjection
	KindSettings     Kind = "settings"      // a service's settings changed
	KindConflict     Kind = "conflict"      // two services declare one route
	KindAddressReuse Kind = "address-reuse" // see AddressReuse
	KindReload       Kind = "reload"        // a configuration was applied or rejected
	KindZooKeeper    Kind = "zookeeper"     // the ZooKeeper connection was lost or restored
)

// Event is an entry of the gateway's event history.
type Event struct {
	// ID increases with each event. It is seeded from the clock, so it also increases across restarts.
	ID      uint64    `json:"id"`
	Time    time.Time `json:"time"`
	Kind    Kind      `json:"kind"`
	Service string    `json:"service,omitempty"`
	Address string    `json:"address,omitempty"`
	// Message describes the event. It includes Address, but not Service.
	Message string `json:"message"`
	// Warning is set if the event may need an operator's attention.
	Warning bool `json:"warning,omitempty"`
}
