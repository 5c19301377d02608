// Package endpoints reports the endpoints that a gateway would send calls to, for
// programs that serve them to other balancers. Drains, weights, splits, health
// checks and stale endpoints apply as they do in the gateway.
package endpoints

import (
	"net/netip"
	"slices"

	"github.com/usherlb/usher/registry"
)

// Assignment is the endpoints of one service that can take calls. It is immutable.
type Assignment struct {
	// Targets has one entry for each share of the traffic split that has an endpoint.
	Targets []Target
	// Settings holds the operator's policy and hash key.
	Settings registry.Settings
	// Exists is false if the registry has no such service, and no stale endpoint is retained.
	Exists bool
}

// Target is one share of a traffic split. Without a split there is one, with all the calls.
type Target struct {
	// Index is the target's position in Settings.Split. The instances that match none have len(Settings.Split).
	Index int
	// Percent is relative to the sum over all targets.
	Percent   float64
	Endpoints []Endpoint
}

// Endpoint is one address of a service. No two endpoints of an assignment have the same address.
type Endpoint struct {
	Address  netip.AddrPort
	Protocol string
	Zone     string
	// Weight is above 0.
	Weight int
}

// PartitionByZone returns the endpoints that a client in zone should call, and those to which it fails over. A target
// with no endpoint in zone is preferred whole. So is every target if zone is empty, or if the policy is hashing,
// under which all clients must map a key to the same endpoint.
func (a *Assignment) PartitionByZone(zone string) (preferred, failover *Assignment) {
	if zone == "" || a.Settings.Policy == registry.PolicyHash {
		return a, a.Filter(func(Target, Endpoint) bool { return false })
	}
	isLocal := func(e Endpoint) bool { return e.Zone == zone }
	hasLocal := map[int]bool{}
	for _, target := range a.Targets {
		hasLocal[target.Index] = slices.ContainsFunc(target.Endpoints, isLocal)
	}
	preferred = a.Filter(func(t Target, e Endpoint) bool { return isLocal(e) || !hasLocal[t.Index] })
	failover = a.Filter(func(t Target, e Endpoint) bool { return !isLocal(e) && hasLocal[t.Index] })
	return preferred, failover
}

// Filter returns a copy with the endpoints for which keep returns true, and without the targets that have none.
func (a *Assignment) Filter(keep func(Target, Endpoint) bool) *Assignment {
	filtered := &Assignment{Settings: a.Settings, Exists: a.Exists}
	for _, target := range a.Targets {
		kept := slices.DeleteFunc(slices.Clone(target.Endpoints), func(e Endpoint) bool { return !keep(target, e) })
		if len(kept) > 0 {
			filtered.Targets = append(filtered.Targets, Target{Index: target.Index, Percent: target.Percent, Endpoints: kept})
		}
	}
	return filtered
}

// Shares returns the fraction of all calls that each endpoint of t, which is among a.Targets, should get.
func (a *Assignment) Shares(t Target) []float64 {
	var totalPercent float64
	for _, target := range a.Targets {
		totalPercent += target.Percent
	}
	var totalWeight int
	for _, endpoint := range t.Endpoints {
		totalWeight += endpoint.Weight
	}
	shares := make([]float64, len(t.Endpoints))
	for index, endpoint := range t.Endpoints {
		shares[index] = t.Percent / totalPercent * float64(endpoint.Weight) / float64(totalWeight)
	}
	return shares
}
