package dns

import (
	"context"
	"encoding/hex"
	"net/netip"
	"strings"
	"time"

	"github.com/miekg/dns"
)

const (
	zone        = "usher."
	serviceZone = "service." + zone
	// addressZone holds the targets of SRV records. Each label is an IP address in hexadecimal.
	addressZone = "addr." + zone

	ttlSeconds   = 1
	maxNameBytes = 255
	// lookupTimeout bounds the wait for the first endpoints of a service.
	lookupTimeout = 4 * time.Second
	// maxUDPBytes is the largest reply over UDP to a client that advertises room for it, as HAProxy does.
	maxUDPBytes = 8192
)

type handler struct {
	ctx       context.Context
	services  *serviceCache
	localZone string
	slots     chan struct{} // one element for each running query
}

// ServeDNS implements dns.Handler. The library has checked that request has one question.
func (h *handler) ServeDNS(w dns.ResponseWriter, request *dns.Msg) {
	reply := new(dns.Msg).SetReply(request)
	maxBytes := dns.MinMsgSize
	edns := request.IsEdns0()
	if edns != nil {
		maxBytes = min(int(edns.UDPSize()), maxUDPBytes)
		reply.SetEdns0(maxUDPBytes, false)
	}
	if w.LocalAddr().Network() == "tcp" {
		maxBytes = dns.MaxMsgSize
	}
	switch {
	case edns != nil && edns.Version() != 0:
		reply.Rcode = dns.RcodeBadVers
	case request.Opcode != dns.OpcodeQuery:
		reply.Rcode = dns.RcodeNotImplemented
	case len(request.Question) != 1:
		reply.Rcode = dns.RcodeFormatError
	default:
		h.answer(request.Question[0], reply)
	}
	answerCount := len(reply.Answer)
	reply.Truncate(maxBytes)
	// Omitted additional records do not make a reply truncated (RFC 2181, section 9).
	reply.Truncated = len(reply.Answer) < answerCount
	_ = w.WriteMsg(reply) // The client retries.
}

func (h *handler) answer(question dns.Question, reply *dns.Msg) {
	name := dns.CanonicalName(question.Name)
	isTransfer := question.Qtype == dns.TypeAXFR || question.Qtype == dns.TypeIXFR
	if !dns.IsSubDomain(zone, name) || question.Qclass != dns.ClassINET || isTransfer {
		reply.Rcode = dns.RcodeRefused
		return
	}
	service, isService := strings.CutSuffix(name, "."+serviceZone)
	encodedAddress, isAddress := strings.CutSuffix(name, "."+addressZone)
	switch {
	case isService && (service == "_tcp" || strings.HasPrefix(service, "_tcp.")):
		// NXDOMAIN would tell a resolver that the SRV names below this one do not exist (RFC 8020).
	case isService:
		reply.Rcode = h.answerService(unescapeName(trimServiceLabels(service)), question, reply)
	case isAddress:
		reply.Rcode = answerAddress(encodedAddress, question, reply)
	case name == zone && question.Qtype == dns.TypeSOA:
		reply.Answer = []dns.RR{newSOARecord()}
	case name != zone && name != serviceZone && name != addressZone:
		reply.Rcode = dns.RcodeNameError
	}
	reply.Authoritative = reply.Rcode != dns.RcodeServerFailure
	if reply.Authoritative && len(reply.Answer) == 0 {
		reply.Ns = []dns.RR{newSOARecord()} // It gives the TTL of the negative answer.
	}
}

// trimServiceLabels accepts the SRV names of RFC 2782: _SERVICE._tcp and _PORT._tcp.SERVICE.
func trimServiceLabels(name string) string {
	first, rest, hasProtocol := strings.Cut(name, "._tcp")
	switch {
	case !hasProtocol || !strings.HasPrefix(first, "_"):
		return name
	case rest == "":
		return first[1:]
	}
	return strings.TrimPrefix(rest, ".")
}

// unescapeName reverses the library's escaping of "@" and of bytes outside ASCII, which a service name may have.
func unescapeName(name string) string {
	if !strings.Contains(name, `\`) {
		return name
	}
	packed := make([]byte, maxNameBytes)
	if _, err := dns.PackDomainName(name+".", packed, 0, nil, false); err != nil {
		return name
	}
	var labels []string
	for ; packed[0] != 0; packed = packed[1+packed[0]:] {
		labels = append(labels, string(packed[1:1+packed[0]]))
	}
	return strings.Join(labels, ".")
}

func (h *handler) answerService(service string, question dns.Question, reply *dns.Msg) (rcode int) {
	select {
	case h.slots <- struct{}{}:
		defer func() { <-h.slots }()
	default:
		return dns.RcodeServerFailure
	}
	ctx, cancel := context.WithTimeout(h.ctx, lookupTimeout)
	defer cancel()
	assignment, err := h.services.getAssignment(ctx, service)
	if err != nil {
		return dns.RcodeServerFailure
	}
	assignment, _ = assignment.PartitionByZone(h.localZone)
	switch {
	case !assignment.Exists:
		return dns.RcodeNameError
	case question.Qtype == dns.TypeSRV:
		answers, additional := buildServiceRecords(question.Name, assignment)
		reply.Answer, reply.Extra = answers, append(additional, reply.Extra...)
	default:
		reply.Answer = buildAddressRecords(question, assignment)
	}
	return dns.RcodeSuccess
}

func answerAddress(encoded string, question dns.Question, reply *dns.Msg) (rcode int) {
	decoded, err := hex.DecodeString(encoded)
	address, isAddress := netip.AddrFromSlice(decoded)
	if err != nil || !isAddress {
		return dns.RcodeNameError
	}
	if record := newAddressRecord(question.Name, address); record.Header().Rrtype == question.Qtype {
		reply.Answer = []dns.RR{record}
	}
	return dns.RcodeSuccess
}
