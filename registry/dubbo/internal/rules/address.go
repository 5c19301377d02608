package rules

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/usherlb/usher/registry/dubbo/internal/dubbourl"
)

const anyHost = "0.0.0.0"

// addressSet is the addresses that a rule selects.
type addressSet []addressPattern

// addressPattern is a host, or a range of IP addresses, with an optional port.
type addressPattern struct {
	host, port string
	network    netip.Prefix // for 10.0.0.0/8
	octets     [][2]uint64  // the bounds of each part of 10.0.1-3.*
}

func parseAddresses(texts []string) (addressSet, error) {
	var set addressSet
	for _, text := range texts {
		pattern, ok := parseAddress(strings.TrimSpace(text))
		if !ok {
			return nil, fmt.Errorf("%.80q is not an address or a range of addresses", text)
		}
		set = append(set, pattern)
	}
	return set, nil
}

func parseAddress(text string) (p addressPattern, ok bool) {
	if network, err := netip.ParsePrefix(text); err == nil {
		return addressPattern{network: network}, true
	}
	p.host = text
	if _, err := netip.ParseAddr(text); err != nil {
		p.host, p.port = dubbourl.SplitAddress(text)
	}
	p.host = dubbourl.CanonicalHost(p.host)
	if p.host == "*" {
		p.host = anyHost
	}
	if p.port == "*" || p.port == "0" {
		p.port = ""
	}
	if _, err := strconv.ParseUint(p.port, 10, 16); err != nil && p.port != "" {
		return p, false
	}
	if !strings.ContainsAny(p.host, "*-") || strings.Trim(p.host, "0123456789.*-") != "" {
		return p, p.host != "" && !strings.ContainsAny(p.host, "*/, ")
	}
	for part := range strings.SplitSeq(p.host, ".") {
		from, to, isRange := strings.Cut(strings.Replace(part, "*", "0-255", 1), "-")
		if !isRange {
			to = from
		}
		low, lowErr := strconv.ParseUint(from, 10, 8)
		high, highErr := strconv.ParseUint(to, 10, 8)
		if lowErr != nil || highErr != nil {
			return p, false
		}
		p.octets = append(p.octets, [2]uint64{low, high})
	}
	return p, len(p.octets) == 4
}

func (p addressPattern) isAnyHost() bool { return p.host == anyHost }

// contains reports whether the set selects a canonical address.
func (s addressSet) contains(address string) bool {
	host, port := dubbourl.SplitAddress(address)
	ip, _ := netip.ParseAddr(host)
	return slices.ContainsFunc(s, func(p addressPattern) bool {
		return (p.port == "" || p.port == port) && (p.isAnyHost() || p.host == host || p.containsIP(ip))
	})
}

func (p addressPattern) containsIP(ip netip.Addr) bool {
	if p.octets == nil || !ip.Is4() {
		return p.network.Contains(ip)
	}
	for i, octet := range ip.As4() {
		if uint64(octet) < p.octets[i][0] || uint64(octet) > p.octets[i][1] {
			return false
		}
	}
	return true
}
