// Package advertise chooses the address and the id under which a server registers.
package advertise

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	// Variable is the environment variable that overrides the address.
	Variable = "USHER_ADVERTISE"
	// lookupTimeout bounds the DNS lookup of the ZooKeeper servers, which delays serving.
	lookupTimeout = 2 * time.Second
)

// Override is an address that the user may have set: "host:port", "host" to keep the listener's port, or "".
type Override struct {
	// Source names the option or flag, for errors and the log.
	Source string
	Value  string
}

// ResolveAddress returns the address to advertise for a listener and, for the log, its source. The first
// override with a value takes precedence, then Variable. ensemble is the ZooKeeper connection string.
func ResolveAddress(ctx context.Context, listening net.Addr, ensemble string, log *slog.Logger, overrides ...Override) (address, source string, err error) {
	bound, _ := netip.ParseAddrPort(listening.String()) // zero unless it is an IP listener
	overrides = slices.Concat(overrides, []Override{{Variable, os.Getenv(Variable)}})
	for _, override := range overrides {
		if value := strings.TrimSpace(override.Value); value != "" {
			address, err = completeAddress(value, bound.Port())
			if err != nil {
				return "", "", fmt.Errorf("%s %q: %w", override.Source, value, err)
			}
			return address, override.Source, nil
		}
	}
	if !bound.IsValid() {
		return "", "", fmt.Errorf("the listener's address %q is not an IP address and port: set %s or %s", listening, overrides[0].Source, Variable)
	}
	if !bound.Addr().IsUnspecified() {
		return bound.String(), "listener", nil
	}

	candidates := getSourceAddresses(ctx, ensemble)
	interfaces, err := getInterfaceAddresses()
	if err != nil {
		log.Warn("could not list the network interfaces", "error", err)
	}
	best := selectAddress(append(candidates, interfaces...), bound.Addr().Is4())
	if best.ip.IsLoopback() {
		log.Warn("found no address that other machines can reach; if there is one, set " + Variable)
	}
	return netip.AddrPortFrom(best.ip, bound.Port()).String(), best.source, nil
}

// completeAddress returns value as "host:port", with listenerPort if value has no port.
func completeAddress(value string, listenerPort uint16) (string, error) {
	host, port, err := net.SplitHostPort(value)
	if err != nil {
		host, port = strings.TrimSuffix(strings.TrimPrefix(value, "["), "]"), strconv.Itoa(int(listenerPort))
	}
	ip, err := netip.ParseAddr(host)
	if host == "" || ip.Unmap().IsUnspecified() {
		return "", errors.New("clients cannot dial a wildcard")
	}
	if err != nil && strings.ContainsAny(host, ":[]/,@ \t") {
		return "", errors.New("expected host or host:port")
	}
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return "", errors.New("expected a port from 1 to 65535")
	}
	return net.JoinHostPort(host, port), nil
}

// candidate is one of this machine's addresses.
type candidate struct {
	ip     netip.Addr
	source string
}

// selectAddress returns the first candidate that other hosts could dial, or else loopback. The source address for
// a local ZooKeeper is thus skipped in favor of an interface address, which both local and remote clients can
// reach.
func selectAddress(candidates []candidate, onlyIPv4 bool) candidate {
	for _, c := range candidates {
		if c.ip.IsGlobalUnicast() && (c.ip.Is4() || !onlyIPv4) {
			return c
		}
	}
	return candidate{netip.AddrFrom4([4]byte{127, 0, 0, 1}), "loopback"}
}

// getSourceAddresses returns the local addresses from which this host reaches the servers of ensemble. Connecting
// a UDP socket consults the routing table and sends nothing.
func getSourceAddresses(ctx context.Context, ensemble string) []candidate {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	var found []candidate
	servers, _, _ := strings.Cut(ensemble, "/")
	for server := range strings.SplitSeq(servers, ",") {
		conn, err := new(net.Dialer).DialContext(ctx, "udp", server)
		if err != nil {
			continue
		}
		ip := conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap()
		conn.Close()
		found = append(found, candidate{ip, "route to ZooKeeper at " + server})
	}
	return found
}

// getInterfaceAddresses returns the addresses of the external interfaces, IPv4 first.
func getInterfaceAddresses() ([]candidate, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	var found []candidate
	for _, iface := range interfaces {
		if !isExternalInterface(iface) {
			continue
		}
		addrs, err := iface.Addrs()
		if err != nil {
			continue // The interface has just been removed.
		}
		for _, addr := range addrs {
			if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
				found = append(found, candidate{prefix.Addr(), "interface " + iface.Name})
			}
		}
	}
	slices.SortStableFunc(found, func(a, b candidate) int { return cmp.Compare(a.ip.BitLen(), b.ip.BitLen()) })
	return found, nil
}

// virtualInterfacePrefixes are the name prefixes of interfaces of container runtimes, hypervisors and VPNs.
var virtualInterfacePrefixes = []string{
	"br-", "bridge", "cali", "cilium", "cni", "docker", "flannel", "kube-", "lxc", "lxd", "nodelocaldns", "podman",
	"tailscale", "tap", "tun", "utun", "vboxnet", "veth", "virbr", "virtualbox", "vmnet", "vmware", "weave", "wg",
}

func isExternalInterface(iface net.Interface) bool {
	name := strings.ToLower(iface.Name)
	return iface.Flags&(net.FlagRunning|net.FlagLoopback) == net.FlagRunning &&
		!slices.ContainsFunc(virtualInterfacePrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}
