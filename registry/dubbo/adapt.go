package dubbo

import (
	"cmp"
	"maps"
	"slices"

	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/dubbo/internal/dubbourl"
	"github.com/usherlb/usher/registry/dubbo/internal/rules"
)

// adaptation is the effect of rules and other providers on the registration of one interface.
type adaptation struct {
	overrides rules.Overrides
	// interfaceLevelOnly is set while the application level would hide other providers:
	// a default consumer ignores the interface level once that level has an address.
	interfaceLevelOnly bool
}

// getChanges returns the parameters that provider-side rules give p, except those that a URL cannot hold.
func (a adaptation) getChanges(p *dubbourl.Provider, iface string) map[string]string {
	changes := a.overrides.GetChanges(p, iface, nil)
	maps.DeleteFunc(changes, func(key, value string) bool {
		return key == "" || value == "" || cmp.Or(validateValue("key", key, "="), validateValue(key, value, "")) != nil
	})
	return changes
}

// Adapt implements registry.AdaptiveLayout. It watches the provider-side rules, and the levels
// at which the other providers of the instance's interfaces register.
func (l Layout) Adapt(inst registry.Instance, wc *registry.WatchContext) (getLayout func() registry.Layout) {
	l = l.withDefaults()
	l.Application = cmp.Or(l.Application, inst.Service)
	var adapters []*interfaceAdapter
	for iface := range l.getInterfaces(inst) {
		adapters = append(adapters, &interfaceAdapter{interfaceWatcher: openInterfaceWatcher(l, iface, wc)})
	}
	wc.BeforeView(func() {
		for _, a := range adapters {
			a.reconcile()
		}
	})
	return func() registry.Layout {
		adaptations := map[string]adaptation{}
		for _, a := range adapters {
			adaptations[a.iface] = adaptation{a.ruleSet.Overrides, a.interfaceLevelOnly}
		}
		return adaptedLayout{l, adaptations}
	}
}

// adaptedLayout is a Layout with the adaptation of each interface.
type adaptedLayout struct {
	Layout
	adaptations map[string]adaptation
}

// Encode implements registry.Layout.
func (l adaptedLayout) Encode(inst registry.Instance) (registry.NodeSet, error) {
	return l.encodeAdapted(inst, l.adaptations)
}

// interfaceAdapter watches the znodes that determine the adaptation of one interface.
type interfaceAdapter struct {
	*interfaceWatcher
	isWatchingMapping  bool
	interfaceLevelOnly bool
}

func (a *interfaceAdapter) reconcile() {
	a.ruleSet.Reconcile(nil, map[string]error{}) // Without providers, it watches only the rules of the service and of this application.
	var peers []*dubbourl.Provider
	for _, url := range a.urls {
		if url.err == nil && url.value != nil && a.isPeer(url.value) {
			peers = append(peers, url.value)
		}
	}
	if len(peers) > 0 && !a.isWatchingMapping {
		// The application level is read only if a provider that is not Usher's exists.
		a.isWatchingMapping = true
		a.wc.WatchData(a.layout.getMappingPath(a.iface), a.applyMapping)
	}
	found, pending := a.findApplicationLevelPeer(peers)
	if len(peers) == 0 || found || !pending {
		a.interfaceLevelOnly = len(peers) > 0 && !found
	}
}

// isPeer reports whether p is not Usher's, and serves the same consumers as this provider.
func (a *interfaceAdapter) isPeer(p *dubbourl.Provider) bool {
	return !p.IsAdaptive() && p.Group == a.layout.Group && p.Version == a.layout.Version
}

// findApplicationLevelPeer reports whether a peer already makes consumers use the application
// level, and whether the metadata of some instance is still being read.
func (a *interfaceAdapter) findApplicationLevelPeer(peers []*dubbourl.Provider) (found, pending bool) {
	// Consumers look the application level up by path, so they miss a provider with a java_package there.
	isVisible := func(p *dubbourl.Provider) bool { return a.isPeer(p) && p.Path == a.iface }
	level := newResolution()
	for _, app := range a.applications {
		for _, node := range app.reconcile(level) { // Without metadata, the interface-level URL identifies the export.
			addresses := node.listAddresses()
			found = found || slices.ContainsFunc(peers, func(p *dubbourl.Provider) bool { return isVisible(p) && slices.Contains(addresses, p.Address) })
		}
		for _, r := range app.revisions {
			pending = pending || r.doc == nil && r.err == nil
		}
	}
	for _, p := range level.providers {
		found = found || isVisible(p)
	}
	return found, pending
}
