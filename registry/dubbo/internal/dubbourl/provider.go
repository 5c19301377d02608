package dubbourl

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"slices"
	"time"

	"github.com/usherlb/usher/registry"
)

const (
	defaultWarmUp    = 10 * time.Minute
	defaultHeartbeat = time.Minute
	// Timestamps below this are in seconds, as dubbo-go writes them.
	firstMillisecondTimestamp = 100_000_000_000
)

// Provider is one export of an interface, read from either level.
type Provider struct {
	Protocol string
	Address  string // canonical
	Path     string
	DedupKey string // equal for providers with the same address and variant

	// The maps are shared, and never modified.
	Application, Group, Version string
	Params                      map[string]string // of its URL, or of its export
	InstanceParams              map[string]string // of its application's instance

	IsApplicationLevel bool // read from the application level
}

// GetParam returns the value of a parameter, or "" if it is unset.
func (p *Provider) GetParam(key string) string {
	switch key {
	case KeyApplication:
		return p.Application
	case KeyGroup:
		return p.Group
	case KeyVersion:
		return p.Version
	}
	if value, ok := p.Params[key]; ok {
		return value
	}
	return p.InstanceParams[key]
}

// GetRuleValue returns the parameter or URL part that a condition on key tests.
func (p *Provider) GetRuleValue(key string) string {
	host, port := SplitAddress(p.Address)
	switch {
	case key == KeyHost:
		return host
	case key == KeyPort:
		return port
	case key == KeyAddress:
		return p.Address
	case key == KeyPath:
		return p.Path
	case key == KeyProtocol && p.Protocol == registry.ProtocolGRPC:
		return Triple
	case key == KeyProtocol:
		return p.Protocol
	}
	return p.GetParam(key)
}

// getIdleTimeout returns the time without traffic after which a Java provider closes a connection.
func (p *Provider) getIdleTimeout() time.Duration {
	if p.IsAdaptive() {
		return 0
	}
	heartbeat := cmp.Or(max(ParseNumber(p.GetParam("heartbeat"), 0), 0), defaultHeartbeat.Milliseconds())
	timeout := ParseNumber(cmp.Or(p.GetParam("close.timeout"), p.GetParam("heartbeat.timeout")), 0)
	if timeout <= 0 {
		timeout = 3 * min(heartbeat, math.MaxInt32)
	}
	return time.Duration(min(timeout, math.MaxInt32)) * time.Millisecond
}

// DecodeProvider parses an interface-level znode name. It returns nil for a valid URL that is not a provider's.
func DecodeProvider(name string) (*Provider, error) {
	u, err := Decode(name)
	if err != nil || u.Scheme == "empty" || cmp.Or(u.Params["category"], "providers") != "providers" {
		return nil, err
	}
	p := &Provider{
		Protocol: u.Scheme, Path: u.Path, Params: u.Params,
		Application: u.Params[KeyApplication], Group: u.Params[KeyGroup], Version: u.Params[KeyVersion],
	}
	return p, p.SetAddress(u.Host, u.Port)
}

// SetAddress sets Address and DedupKey, normalizes Protocol, and validates the numeric parameters.
func (p *Provider) SetAddress(host, port string) (err error) {
	p.Address, err = registry.CanonicalAddress(net.JoinHostPort(host, port))
	if err != nil {
		return err
	}
	if p.Protocol == Triple {
		p.Protocol = registry.ProtocolGRPC
	}
	p.DedupKey = p.Address + " " + p.Protocol + "/" + p.Group + "/" + p.Version
	return ValidateNumbers(p.GetParam)
}

// getVariant returns the text that distinguishes p from other exports of its interface at its address.
func (p *Provider) getVariant() string { return p.DedupKey[len(p.Address)+1:] }

// Supersedes reports whether p takes precedence over other, which has the same DedupKey. The
// application level wins, as in Dubbo's consumers, and then the later start time: the earlier
// provider is a previous process whose session has not expired yet.
func (p *Provider) Supersedes(other *Provider) bool {
	if p.IsApplicationLevel != other.IsApplicationLevel {
		return p.IsApplicationLevel
	}
	if order := cmp.Compare(ParseNumber(p.GetParam(KeyTimestamp), 0), ParseNumber(other.GetParam(KeyTimestamp), 0)); order != 0 {
		return order > 0
	}
	return p.getSortKey() > other.getSortKey() // an arbitrary but deterministic order
}

func (p *Provider) getSortKey() string {
	return fmt.Sprint(p.Path, p.Application, p.Params, p.InstanceParams)
}

// ToInstance converts p, with changes overriding its parameters. A disabled provider has
// Leaving set, so that pools do not retain it as an expired instance.
func (p *Provider) ToInstance(iface string, changes map[string]string) registry.Instance {
	getEffectiveParam := func(key string) string {
		if slices.Contains(OverridableKeys, key) {
			return cmp.Or(changes[key], p.GetParam(key))
		}
		return p.GetParam(key)
	}
	inst := registry.Instance{
		Service: iface, Address: p.Address, Protocol: p.Protocol, Variant: p.getVariant(),
		Weight:   new(int(min(max(ParseNumber(getEffectiveParam(KeyWeight), registry.DefaultWeight), 0), registry.MaxWeight))),
		Leaving:  IsTrue(getEffectiveParam(KeyDisabled)) || changes[KeyDisabled] == "" && IsFalse(p.GetParam(KeyEnabled)),
		Metadata: map[string]string{}, IdleTimeout: p.getIdleTimeout(),
	}
	if p.Path != iface {
		inst.Path = p.Path
	}
	for _, key := range []string{KeyApplication, KeyGroup, KeyVersion, KeyTag, KeyZone, KeyUnknown} {
		if value := getEffectiveParam(key); value != "" {
			inst.Metadata[key] = value
		}
	}
	for _, h := range [][2]string{{"tri-service-group", KeyGroup}, {"tri-service-version", KeyVersion}, {"token", KeyToken}} {
		if value := p.GetParam(h[1]); value != "" && p.Protocol == registry.ProtocolGRPC {
			if inst.Headers == nil {
				inst.Headers = map[string]string{}
			}
			inst.Headers[h[0]] = value
		}
	}
	if started := ParseNumber(p.GetParam(KeyTimestamp), 0); started > 0 {
		if started < firstMillisecondTimestamp {
			started *= 1000
		}
		inst.Started = time.UnixMilli(started)
		inst.WarmUp = time.Duration(max(ParseNumber(getEffectiveParam(KeyWarmUp), defaultWarmUp.Milliseconds()), 0)) * time.Millisecond
	}
	return inst
}

// IsAdaptive reports whether p is one of Usher's providers.
func (p *Provider) IsAdaptive() bool { return p.GetParam(KeyRegisterMode) == AdaptiveMode }
