package dns

import (
	"cmp"
	"encoding/hex"
	"math"
	"math/rand/v2"
	"net/netip"
	"slices"

	"github.com/miekg/dns"

	"github.com/usherlb/usher/gateway/endpoints"
)

type weightedAddress struct {
	address netip.AddrPort
	share   float64 // of all calls
	sortKey float64
}

// shuffleByShare orders the endpoints so that each is first as often as its share, because many clients use only the first.
func shuffleByShare(assignment *endpoints.Assignment) (addresses []weightedAddress) {
	for _, target := range assignment.Targets {
		for index, share := range assignment.Shares(target) {
			addresses = append(addresses, weightedAddress{target.Endpoints[index].Address, share, rand.ExpFloat64() / share})
		}
	}
	slices.SortFunc(addresses, func(a, b weightedAddress) int { return cmp.Compare(a.sortKey, b.sortKey) })
	return addresses
}

// buildAddressRecords returns the A or AAAA records that question asks for, one for each host.
func buildAddressRecords(question dns.Question, assignment *endpoints.Assignment) (records []dns.RR) {
	seen := map[netip.Addr]bool{}
	for _, weighted := range shuffleByShare(assignment) {
		host := weighted.address.Addr()
		record := newAddressRecord(question.Name, host)
		if !seen[host] && record.Header().Rrtype == question.Qtype {
			records = append(records, record)
		}
		seen[host] = true
	}
	return records
}

// buildServiceRecords returns the SRV records, and the address records of their targets.
func buildServiceRecords(name string, assignment *endpoints.Assignment) (answers, additional []dns.RR) {
	addresses := shuffleByShare(assignment)
	var maxShare float64
	for _, weighted := range addresses {
		maxShare = max(maxShare, weighted.share)
	}
	seen := map[netip.Addr]bool{}
	for _, weighted := range addresses {
		host := weighted.address.Addr()
		target := hex.EncodeToString(host.AsSlice()) + "." + addressZone
		// Weights use the whole range, because HAProxy divides them by 256.
		weight := uint16(math.Ceil(weighted.share / maxShare * math.MaxUint16))
		answers = append(answers, &dns.SRV{Hdr: newHeader(name, dns.TypeSRV), Weight: weight, Port: weighted.address.Port(), Target: target})
		if !seen[host] {
			additional = append(additional, newAddressRecord(target, host))
		}
		seen[host] = true
	}
	return answers, additional
}

func newHeader(name string, recordType uint16) dns.RR_Header {
	return dns.RR_Header{Name: name, Rrtype: recordType, Class: dns.ClassINET, Ttl: ttlSeconds}
}

func newAddressRecord(name string, address netip.Addr) dns.RR {
	if address.Is4() {
		return &dns.A{Hdr: newHeader(name, dns.TypeA), A: address.AsSlice()}
	}
	return &dns.AAAA{Hdr: newHeader(name, dns.TypeAAAA), AAAA: address.AsSlice()}
}

func newSOARecord() dns.RR {
	return &dns.SOA{
		Hdr: newHeader(zone, dns.TypeSOA), Ns: "ns." + zone, Mbox: "hostmaster." + zone,
		Serial: 1, Refresh: 3600, Retry: 600, Expire: 86400, Minttl: ttlSeconds,
	}
}
