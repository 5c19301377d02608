// Package curator reads and writes the instances of Apache Curator's
// ServiceDiscovery, and of Spring Cloud Zookeeper, which builds on it.
//
// An instance is a JSON document at <root>/<service>/<id>. Give a Layout to
// registry.From, registry.AlsoIn or provider.AlsoIn.
package curator

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/usherlb/usher/registry"
)

// defaultRoot is Spring Cloud's base path. Curator itself has no default.
const defaultRoot = "/services"

// Layout is Curator's layout. The zero value reads both kinds of instance under
// /services, and writes plain ones.
type Layout struct {
	// Root is the base path of the ServiceDiscovery. The default is /services.
	Root string
	// Spring writes Spring Cloud's payload, which also carries the instance's metadata, weight and routes. Without it the
	// payload is null. Set it if, and only if, the service's Java readers use Spring Cloud. It does not affect reading.
	Spring bool
	// Protocol is assumed for instances that specify none. The default is HTTP for Spring instances and gRPC for others.
	// With "http" or "h2c", a Spring instance that has both a web port and a gRPC port is listed at the web port.
	Protocol string
	// TLS is true if the reader connects with TLS. An instance that has an sslPort is then listed at that port.
	TLS bool
}

var protocols = []string{registry.ProtocolGRPC, registry.ProtocolHTTP, registry.ProtocolH2C}

func normalizeKeyword(s string) string { return strings.ToLower(strings.TrimSpace(s)) }

func (l Layout) getRoot() string {
	return path.Clean("/" + cmp.Or(strings.TrimSpace(l.Root), defaultRoot))
}

func (l Layout) validate() error {
	if slices.Contains(strings.Split(strings.TrimSpace(l.Root), "/"), "..") {
		return fmt.Errorf(`curator: root %.200q must not contain ".."`, l.Root)
	}
	if protocol := normalizeKeyword(l.Protocol); protocol != "" && !slices.Contains(protocols, protocol) {
		return fmt.Errorf("curator: protocol %.40q is not grpc, http or h2c", l.Protocol)
	}
	return nil
}

// ID implements registry.Layout.
func (l Layout) ID() (string, error) {
	id := strings.TrimSpace("curator " + l.getRoot() + " " + normalizeKeyword(l.Protocol))
	if l.TLS {
		id += " tls"
	}
	return id, l.validate()
}

// Indexes implements registry.Layout.
func (l Layout) Indexes() []registry.Index { return []registry.Index{{Path: l.getRoot()}} }

// StartWatch implements registry.Layout.
func (l Layout) StartWatch(service string, wc *registry.WatchContext) {
	wc.WatchInstances(path.Join(l.getRoot(), service), l.decode)
}

// Encode implements registry.Layout. An instance's id is its address, so a
// restarted server replaces the znode that a crash left behind.
func (l Layout) Encode(inst registry.Instance) (registry.NodeSet, error) {
	if err := l.validate(); err != nil {
		return registry.NodeSet{}, err
	}
	data, err := l.encode(inst)
	if err != nil {
		return registry.NodeSet{}, fmt.Errorf("curator: %w", err)
	}
	return registry.NodeSet{Nodes: map[string][]byte{path.Join(l.getRoot(), inst.Service, inst.Address): data}}, nil
}
