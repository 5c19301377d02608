// Package retention defines how long and when expired instances are retained.
//
// An instance is expired if its znode was deleted without its having deregistered. Its
// process may only have lost its ZooKeeper session, and may still be serving.
package retention

import "time"

const (
	// Period is how long an expired instance is retained, so that it can register again.
	Period = time.Minute
	// HistoryPeriod is how long a removed address is tracked. It exceeds Period, so that the record outlives the retained instance.
	HistoryPeriod = 2 * Period
	// MaxAddresses bounds the removed addresses that are tracked for one service.
	MaxAddresses = 10_000
)

// IsMassExpiry reports whether most instances of a group have expired. Only then are the expired instances used.
func IsMassExpiry(expiredCount, registeredCount int) bool { return expiredCount > registeredCount }

// KnownAddresses is the set of addresses that are registered or have deregistered.
type KnownAddresses map[string]struct{}

// Add inserts addresses into the set.
func (k KnownAddresses) Add(addresses ...string) {
	for _, address := range addresses {
		k[address] = struct{}{}
	}
}

// IsExpired reports whether address, which an earlier view listed, was removed without deregistering.
func (k KnownAddresses) IsExpired(address string) bool {
	_, isKnown := k[address]
	return !isKnown
}

// CollectKnownAddresses returns the set for a view, given its Instances and its Left.
func CollectKnownAddresses[Instance any](registered []Instance, getAddress func(*Instance) string, deregistered []string) KnownAddresses {
	known := make(KnownAddresses, len(registered)+len(deregistered))
	for i := range registered {
		known.Add(getAddress(&registered[i]))
	}
	known.Add(deregistered...)
	return known
}
