package rules

import (
	"cmp"
	"errors"
	"net"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/dubbo/internal/dubbourl"
)

// This file holds the "match" clauses of tag routers and overrides.

// matchVersion is the configVersion that supports "match".
const matchVersion = "v3.0"

var errMatchVersion = errors.New("its match needs configVersion v3.0, so Dubbo ignores that clause too")

// stringMatch tests a value. The empty string represents a missing value.
type stringMatch struct{ pattern *regexp.Regexp }

// UnmarshalYAML implements yaml.Unmarshaler.
func (m *stringMatch) UnmarshalYAML(node *yaml.Node) (err error) {
	var clause struct{ Exact, Prefix, Regex, Wildcard, Empty, NoEmpty *string }
	if err := node.Decode(&clause); err != nil {
		return err
	}
	var pattern string
	switch {
	case clause.Exact != nil:
		pattern = regexp.QuoteMeta(*clause.Exact)
	case clause.Prefix != nil:
		pattern = regexp.QuoteMeta(*clause.Prefix) + ".*"
	case clause.Regex != nil:
		pattern = *clause.Regex
	case clause.Wildcard != nil && *clause.Wildcard == "*":
		pattern = ".+"
	case clause.Wildcard != nil: // Dubbo takes any other wildcard literally.
		pattern = regexp.QuoteMeta(*clause.Wildcard)
	case clause.Empty != nil:
	case clause.NoEmpty != nil:
		pattern = ".+"
	default:
		return errors.New("a match needs exact, prefix, regex, wildcard, empty or noempty")
	}
	m.pattern, err = regexp.Compile("^(?:" + pattern + ")$")
	return err
}

func (m stringMatch) matches(value string) bool {
	return m.pattern != nil && m.pattern.MatchString(value)
}

// stringListMatch accepts every value if it is nil.
type stringListMatch struct{ OneOf []stringMatch }

func (m *stringListMatch) matches(value string) bool {
	return m == nil || slices.ContainsFunc(m.OneOf, func(one stringMatch) bool { return one.matches(value) })
}

type paramMatch struct {
	Key   string
	Value stringMatch
}

func matchParams(matches []paramMatch, getParam func(key string) string) bool {
	return !slices.ContainsFunc(matches, func(m paramMatch) bool { return !m.Value.matches(getParam(m.Key)) })
}

// addressMatch accepts every address if it is nil.
type addressMatch struct {
	network         addressSet
	wildcard, exact string
}

// UnmarshalYAML implements yaml.Unmarshaler.
func (m *addressMatch) UnmarshalYAML(node *yaml.Node) (err error) {
	var clause struct {
		Network         string `yaml:"cird"` // Dubbo's spelling
		Wildcard, Exact string
	}
	if err := node.Decode(&clause); err != nil {
		return err
	}
	m.wildcard, m.exact = clause.Wildcard, clause.Exact
	if clause.Network != "" {
		m.network, err = parseAddresses([]string{clause.Network})
	}
	return err
}

// matches reports whether m accepts the address. port is "" for an address that is only a host.
func (m *addressMatch) matches(host, port string) bool {
	address := host
	if port != "" {
		address = net.JoinHostPort(host, port)
	}
	switch {
	case m == nil:
		return true
	case m.network != nil:
		return m.network.contains(net.JoinHostPort(host, cmp.Or(port, "0")))
	case m.wildcard != "":
		return m.wildcard == anyHost || registry.Patterns{Include: []string{m.wildcard}}.Match(address)
	}
	return m.exact == address
}

// overrideMatch is the match clause of an override.
type overrideMatch struct {
	Address         *addressMatch // of the side that the override is for
	ProviderAddress *addressMatch `yaml:"providerAddress"`
	Service, App    *stringListMatch
	Param           []paramMatch
}

func (m *overrideMatch) matches(p *dubbourl.Provider, iface, side string, consumer map[string]string) bool {
	providerHost, port := dubbourl.SplitAddress(p.Address)
	host, getParam := providerHost, p.GetParam
	if side == dubbourl.SideConsumer {
		host = consumer[dubbourl.KeyHost]
		getParam = func(key string) string { return cmp.Or(consumer[key], p.GetParam(key)) }
	}
	return m.Address.matches(host, "") && m.ProviderAddress.matches(providerHost, port) &&
		m.Service.matches(dubbourl.FormatServiceKey(p.Group, iface, p.Version)) && m.App.matches(getParam(dubbourl.KeyApplication)) &&
		matchParams(m.Param, getParam)
}
