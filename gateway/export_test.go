package gateway

import (
	"slices"

	"github.com/usherlb/usher/registry"
)

// Knows reports whether the view of service that the router last applied lists an instance at address.
func (g *Gateway) Knows(service, address string) bool {
	view := g.router.FindService(service).View
	return view != nil && slices.ContainsFunc(view.Instances, func(inst registry.Instance) bool { return inst.Address == address })
}
