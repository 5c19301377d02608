// Package kratos reads and writes the instances of the ZooKeeper registry of Kratos.
//
// An instance is a JSON document in the ephemeral znode <root>/<service>/<id>.
// Give a Layout to registry.From, registry.AlsoIn or provider.AlsoIn.
package kratos

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/usherlb/usher/registry"
)

const defaultRoot = "/microservices"

// Layout is the layout of Kratos. The zero value has Kratos's defaults.
type Layout struct {
	// Root is the path that zookeeper.WithRootPath sets. The default is /microservices.
	Root string
	// Protocol selects the endpoint to read: "grpc", or "http" or "h2c" for the HTTP
	// endpoint. By default it is the gRPC endpoint if the instance has one.
	Protocol string
	// TLS writes grpcs:// and https:// endpoints, the only ones that a Kratos client
	// with TLS calls. When reading, it prefers such an endpoint to a plaintext one.
	TLS bool
}

func (l Layout) getRoot() string {
	return path.Clean("/" + cmp.Or(strings.TrimSpace(l.Root), defaultRoot))
}

func (l Layout) getProtocol() string { return strings.ToLower(strings.TrimSpace(l.Protocol)) }

func (l Layout) validate() error {
	if slices.Contains(strings.Split(strings.TrimSpace(l.Root), "/"), "..") {
		return fmt.Errorf(`kratos: root %.200q must not contain ".."`, l.Root)
	}
	if _, isKnown := schemesByProtocol[l.getProtocol()]; !isKnown {
		return fmt.Errorf("kratos: protocol %.40q is not grpc, http or h2c", l.Protocol)
	}
	return nil
}

// ID implements registry.Layout.
func (l Layout) ID() (string, error) {
	return fmt.Sprintf("kratos %s protocol=%s tls=%t", l.getRoot(), l.getProtocol(), l.TLS), l.validate()
}

// Indexes implements registry.Layout.
func (l Layout) Indexes() []registry.Index { return []registry.Index{{Path: l.getRoot()}} }

// StartWatch implements registry.Layout.
func (l Layout) StartWatch(service string, wc *registry.WatchContext) {
	wc.WatchInstances(path.Join(l.getRoot(), service), func(data []byte) (registry.Instance, error) {
		return l.decode(service, data)
	})
}

// Encode implements registry.Layout. An instance's id is its address, so a
// restarted server replaces the znode that a crash left behind.
func (l Layout) Encode(inst registry.Instance) (registry.NodeSet, error) {
	if err := l.validate(); err != nil {
		return registry.NodeSet{}, err
	}
	data, err := l.encode(inst)
	if err != nil {
		return registry.NodeSet{}, fmt.Errorf("kratos: %w", err)
	}
	return registry.NodeSet{Nodes: map[string][]byte{path.Join(l.getRoot(), inst.Service, inst.Address): data}}, nil
}
