package xds

import (
	"fmt"
	"maps"
	"math"
	"slices"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpoint "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/usherlb/usher/gateway/endpoints"
	"github.com/usherlb/usher/registry"
)

// totalWeight is the approximate sum of the weights of one priority.
const totalWeight = 1_000_000

// buildLoadAssignment gives priority 0 to the gRPC endpoints that the client's zone prefers.
// The others have priority 1, which a client uses while none of priority 0 is reachable.
func buildLoadAssignment(service string, assignment *endpoints.Assignment, profile clientProfile) *endpoint.ClusterLoadAssignment {
	assignment = assignment.Filter(func(_ endpoints.Target, e endpoints.Endpoint) bool { return e.Protocol == registry.ProtocolGRPC })
	result := &endpoint.ClusterLoadAssignment{ClusterName: service}
	if profile.usesRingHash(assignment.Settings) && len(assignment.Targets) > 0 {
		result.Endpoints = append(result.Endpoints, buildRingLocality(assignment))
		return result
	}
	preferred, failover := assignment.PartitionByZone(profile.zone)
	result.Endpoints = append(buildLocalities(preferred, 0), buildLocalities(failover, 1)...)
	return result
}

// buildLocalities returns one locality for each distinct weight of each target. Clients ignore
// endpoint weights, and apply a load-aware policy only within a locality.
func buildLocalities(assignment *endpoints.Assignment, priority uint32) (localities []*endpoint.LocalityLbEndpoints) {
	for _, target := range assignment.Targets {
		membersByWeight := map[int][]*endpoint.LbEndpoint{}
		shareByWeight := map[int]float64{}
		for index, share := range assignment.Shares(target) {
			e := target.Endpoints[index]
			membersByWeight[e.Weight] = append(membersByWeight[e.Weight], buildEndpoint(e))
			shareByWeight[e.Weight] += share
		}
		for _, weight := range slices.Sorted(maps.Keys(membersByWeight)) {
			localities = append(localities, &endpoint.LocalityLbEndpoints{
				Locality:            &core.Locality{SubZone: fmt.Sprintf("priority-%d-target-%d-weight-%d", priority, target.Index, weight)},
				Priority:            priority,
				LoadBalancingWeight: scaleShare(shareByWeight[weight]),
				LbEndpoints:         membersByWeight[weight],
			})
		}
	}
	return localities
}

// buildRingLocality puts the shares in the endpoint weights, because ring hash
// multiplies those by the locality's weight, whatever the locality's size (gRFC A42).
func buildRingLocality(assignment *endpoints.Assignment) *endpoint.LocalityLbEndpoints {
	locality := &endpoint.LocalityLbEndpoints{Locality: &core.Locality{SubZone: "ring"}, LoadBalancingWeight: wrapperspb.UInt32(1)}
	for _, target := range assignment.Targets {
		for index, share := range assignment.Shares(target) {
			member := buildEndpoint(target.Endpoints[index])
			member.LoadBalancingWeight = scaleShare(share)
			locality.LbEndpoints = append(locality.LbEndpoints, member)
		}
	}
	return locality
}

// scaleShare never returns 0, for which clients reject the whole resource.
func scaleShare(share float64) *wrapperspb.UInt32Value {
	return wrapperspb.UInt32(uint32(max(1, math.Round(share*totalWeight))))
}

func buildEndpoint(e endpoints.Endpoint) *endpoint.LbEndpoint {
	address := &core.SocketAddress{
		Address: e.Address.Addr().String(), PortSpecifier: &core.SocketAddress_PortValue{PortValue: uint32(e.Address.Port())},
	}
	return &endpoint.LbEndpoint{HostIdentifier: &endpoint.LbEndpoint_Endpoint{Endpoint: &endpoint.Endpoint{
		Address: &core.Address{Address: &core.Address_SocketAddress{SocketAddress: address}},
	}}}
}
