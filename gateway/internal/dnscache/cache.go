// Package dnscache resolves the host names of instances, and applies the answers to a service's view.
package dnscache

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/usherlb/usher/registry"
)

const lookupTimeout = 10 * time.Second

// LookupAddresses returns the sorted addresses of name, which are none if name does not exist.
// After any other failure it returns an error, and the caller should keep the previous answer.
func LookupAddresses(ctx context.Context, name string) ([]netip.Addr, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", name)
	dnsErr, isDNSError := errors.AsType[*net.DNSError](err)
	if err != nil && (!isDNSError || !dnsErr.IsNotFound) {
		return nil, err
	}
	for i := range addresses {
		addresses[i] = addresses[i].Unmap()
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return slices.Compact(addresses), nil
}

// ListHostNames returns the host of each instance in view whose address is not an IP address.
func ListHostNames(view *registry.View) (names []string) {
	for i := range view.Instances {
		if name := getHostName(view.Instances[i].Address); name != "" {
			names = append(names, name)
		}
	}
	return names
}

// getHostName returns the host of a canonical address, or "" if that is an IP address.
func getHostName(address string) string {
	if _, err := netip.ParseAddrPort(address); err == nil {
		return ""
	}
	host, _, _ := net.SplitHostPort(address)
	return host
}

// record is the last answer for a host name.
type record struct {
	addresses []netip.Addr // sorted
	// variantSuffix changes whenever the name loses an address. A pool then replaces
	// the name's endpoint, whose connections finish their requests and close.
	variantSuffix string
}

// hasSeveralServers is false for one IPv4 and one IPv6 address, which are one server that may listen on only one of them.
func (r record) hasSeveralServers() bool {
	return len(r.addresses) > 2 || len(r.addresses) == 2 && r.addresses[0].Is4() == r.addresses[1].Is4()
}

// Cache holds the last answer for each host name. The zero value is empty. It is not safe for concurrent use.
type Cache struct{ records map[string]record }

// IsResolved reports whether c has an answer for name.
func (c *Cache) IsResolved(name string) bool {
	_, isResolved := c.records[name]
	return isResolved
}

// Retain removes the answers for all names that are not in names.
func (c *Cache) Retain(names map[string]bool) {
	maps.DeleteFunc(c.records, func(name string, _ record) bool { return !names[name] })
}

// Store records the result of LookupAddresses for name, and reports whether that may change the result of Apply.
func (c *Cache) Store(name string, addresses []netip.Addr) bool {
	previous := c.records[name]
	current := record{addresses: addresses, variantSuffix: previous.variantSuffix}
	hasLostAddress := slices.ContainsFunc(previous.addresses, func(address netip.Addr) bool { return !slices.Contains(addresses, address) })
	if hasLostAddress {
		current.variantSuffix = " @" + cmp.Or(joinAddresses(addresses), "none")
	}
	if c.records == nil {
		c.records = map[string]record{}
	}
	c.records[name] = current
	return hasLostAddress || !slices.Equal(previous.addresses, addresses) && current.hasSeveralServers()
}

func joinAddresses(addresses []netip.Addr) string {
	texts := make([]string, len(addresses))
	for i, address := range addresses {
		texts[i] = address.String()
	}
	return strings.Join(texts, ",")
}

// Apply returns a copy of view for the service's pool. If isStatic is true, a backend whose name has several servers
// becomes one instance per address, and backendNames maps each such address to the configured host:port.
// A registration remains one instance, since the service's settings refer to its address.
func (c *Cache) Apply(view *registry.View, isStatic bool) (resolved *registry.View, backendNames map[string]string) {
	resolved = new(*view)
	resolved.Instances = make([]registry.Instance, 0, len(view.Instances))
	backendNames = map[string]string{}
	for _, inst := range view.Instances {
		answer := c.records[getHostName(inst.Address)]
		if !isStatic || !answer.hasSeveralServers() {
			inst.Variant += answer.variantSuffix
			resolved.Instances = append(resolved.Instances, inst)
			continue
		}
		name := inst.Address
		_, port, _ := net.SplitHostPort(name)
		for _, ip := range answer.addresses {
			inst.Address = net.JoinHostPort(ip.String(), port)
			backendNames[inst.Address] = name
			resolved.Instances = append(resolved.Instances, inst)
		}
	}
	if len(backendNames) > 0 {
		slices.SortFunc(resolved.Instances, func(a, b registry.Instance) int { return cmp.Compare(a.Address, b.Address) })
		resolved.Instances = slices.CompactFunc(resolved.Instances, func(a, b registry.Instance) bool { return a.Address == b.Address })
	}
	return resolved, backendNames
}
