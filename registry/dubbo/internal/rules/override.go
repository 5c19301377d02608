package rules

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/usherlb/usher/registry/dubbo/internal/dubbourl"
)

// selectorKeys lists the parameters that select providers, and which no rule changes.
var selectorKeys = []string{
	"anyhost", "category", "check", "compatible_config", "configVersion", "dynamic", "priority",
	dubbourl.KeyApplication, dubbourl.KeyEnabled, dubbourl.KeyGroup, dubbourl.KeyInterface, dubbourl.KeySide, dubbourl.KeyVersion,
}

// override changes parameters of the providers that it selects. An empty list selects all.
type override struct {
	side         string // the side whose application must be in applications; "" means either
	applications []string
	services     []string // service keys
	addresses    addressSet
	consumers    addressSet
	match        *overrideMatch    // may be nil
	conditions   map[string]string // parameters that the provider must have
	changes      map[string]string
	onlyAbsent   bool // it changes only what is unset
	priority     int64
	specificity  int // 1 if it names a host, otherwise 0
}

// apply adds the parameters that o sets on p to changes. consumer is the
// consumer's parameters, or nil if p evaluates the rule itself.
func (o *override) apply(p *dubbourl.Provider, iface string, consumer, changes map[string]string) {
	isAllowed := func(list []string, value string) bool {
		return len(list) == 0 || slices.Contains(list, value) || slices.Contains(list, "*")
	}
	isSelected := o.side != dubbourl.SideProvider && consumer != nil && isAllowed(o.applications, consumer[dubbourl.KeyApplication]) ||
		o.side != dubbourl.SideConsumer && isAllowed(o.applications, p.Application)
	if len(o.consumers) > 0 && (consumer == nil || !o.consumers.contains(net.JoinHostPort(consumer[dubbourl.KeyHost], "0"))) {
		return
	}
	if isSelected && o.match != nil {
		isSelected = o.match.matches(p, iface, o.side, consumer)
	}
	if !isSelected || len(o.addresses) > 0 && !o.addresses.contains(p.Address) ||
		!isAllowed(o.services, dubbourl.FormatServiceKey(p.Group, iface, p.Version)) {
		return
	}
	for key, value := range o.conditions {
		if value != "*" && value != p.GetParam(key) {
			return
		}
	}
	for key, value := range o.changes {
		if !o.onlyAbsent || cmp.Or(changes[key], p.GetParam(key)) == "" {
			changes[key] = value
		}
	}
}

// Overrides is a list of override rules, by ascending precedence.
type Overrides []*override

// GetChanges returns the parameters that the rules set on p. consumer is the
// consumer's parameters, or nil if p evaluates the rules itself.
func (overrides Overrides) GetChanges(p *dubbourl.Provider, iface string, consumer map[string]string) map[string]string {
	changes := map[string]string{}
	for _, o := range overrides {
		o.apply(p, iface, consumer, changes)
	}
	return changes
}

// setChanges stores params, and returns an error that lists those that Usher's consumers ignore.
func (o *override) setChanges(params map[string]string) (unapplied error) {
	if err := dubbourl.ValidateNumbers(func(key string) string { return params[key] }); err != nil {
		return err
	}
	o.changes = map[string]string{}
	var ignoredKeys []string
	for key, value := range params {
		if !slices.Contains(selectorKeys, key) {
			o.changes[key] = strings.TrimSpace(value)
		}
		if !slices.Contains(dubbourl.OverridableKeys, key) {
			ignoredKeys = append(ignoredKeys, key)
		}
	}
	if len(ignoredKeys) == 0 {
		return nil
	}
	slices.Sort(ignoredKeys)
	return fmt.Errorf("it sets %.200q, and only %s can be overridden", strings.Join(ignoredKeys, ", "), strings.Join(dubbourl.OverridableKeys, ", "))
}

// decodeLegacyOverride decodes an override:// or absent:// URL. It returns the part
// that can be applied, if any, and an error for the rest.
func decodeLegacyOverride(u dubbourl.URL) (*override, error) {
	switch {
	case u.Scheme == "empty" || dubbourl.IsFalse(u.Params[dubbourl.KeyEnabled]):
		return nil, nil
	case u.Scheme == "route" || u.Scheme == "condition" || u.Scheme == "script":
		return nil, fmt.Errorf("router %.80q is not supported", cmp.Or(u.Params["name"], u.Params["router"], u.Scheme))
	case u.Scheme != "override" && u.Scheme != "absent":
		return nil, errors.New("it is neither override:// nor absent://")
	}
	o := &override{
		side: u.Params["side"], applications: dubbourl.SplitList(u.Params[dubbourl.KeyApplication]),
		conditions: map[string]string{}, onlyAbsent: u.Scheme == "absent", priority: dubbourl.ParseNumber(u.Params["priority"], 0),
		services: []string{dubbourl.FormatServiceKey(u.Params[dubbourl.KeyGroup], cmp.Or(u.Params["interface"], u.Path), u.Params[dubbourl.KeyVersion])},
	}
	if u.Port != "" && u.Port != "0" {
		o.addresses = addressSet{{host: dubbourl.CanonicalHost(u.Host), port: u.Port}}
	} else if u.Host != anyHost {
		o.consumers = addressSet{{host: dubbourl.CanonicalHost(u.Host)}}
	}
	if u.Host != anyHost {
		o.specificity = 1
	}
	params := maps.Clone(u.Params)
	for key, value := range u.Params {
		if name, isCondition := strings.CutPrefix(key, "~"); isCondition {
			o.conditions[name] = value
			delete(params, key)
		}
	}
	for _, selector := range selectorKeys {
		delete(params, selector)
	}
	return o, o.setChanges(params)
}

// compareLegacy orders URL rules by ascending precedence.
func compareLegacy(a, b *override) int {
	return cmp.Or(cmp.Compare(a.specificity, b.specificity), cmp.Compare(a.priority, b.priority))
}

type overrideDocument struct {
	ConfigVersion string `yaml:"configVersion"`
	Enabled       *bool
	Configs       []overrideItem
}

type overrideItem struct {
	Type              string
	Enabled           *bool
	Side              string
	Addresses         []string
	ProviderAddresses []string `yaml:"providerAddresses"`
	Applications      []string
	Services          []string
	Match             *overrideMatch
	Parameters        map[string]string
}

// decodeOverrides reads the YAML of a .configurators znode, which belongs to the
// application app or, if that is "", to a service.
func decodeOverrides(data []byte, app string) (rule, error) {
	var doc overrideDocument
	if err := yaml.Unmarshal(data, &doc); err != nil {
		return rule{}, err
	}
	var r rule
	for i, item := range doc.Configs {
		// Dubbo uses an item's own Enabled only if its Type is set and is not "general".
		enabled := doc.Enabled
		if item.Type != "" && item.Type != "general" {
			enabled = item.Enabled
		}
		if enabled != nil && !*enabled {
			continue
		}
		if item.Match != nil && !strings.HasPrefix(doc.ConfigVersion, matchVersion) {
			r.unapplied = append(r.unapplied, fmt.Errorf("configs[%d]: %w", i, errMatchVersion))
			item.Match = nil
		}
		o, err := item.toOverride(app)
		if o != nil {
			r.overrides = append(r.overrides, o)
		}
		if err != nil {
			r.unapplied = append(r.unapplied, fmt.Errorf("configs[%d]: %w", i, err))
		}
	}
	// In Dubbo, a rule for a specific host takes precedence over one for any host.
	slices.SortStableFunc(r.overrides, func(a, b *override) int { return cmp.Compare(a.specificity, b.specificity) })
	return r, nil
}

func (item *overrideItem) toOverride(app string) (*override, error) {
	o := &override{side: strings.ToLower(strings.TrimSpace(item.Side)), applications: item.Applications, match: item.Match}
	if app != "" {
		o.applications, o.services = []string{app}, item.Services
	}
	addresses, err := parseAddresses(item.Addresses)
	if err != nil {
		return nil, err
	}
	if len(addresses) > 0 && !slices.ContainsFunc(addresses, addressPattern.isAnyHost) {
		o.specificity = 1
	}
	o.addresses, err = parseAddresses(item.ProviderAddresses)
	if err != nil {
		return nil, err
	}
	switch {
	case o.side != dubbourl.SideProvider && o.side != dubbourl.SideConsumer:
		return nil, errors.New("its side is neither provider nor consumer, so Dubbo ignores it too")
	case o.side == dubbourl.SideConsumer && !slices.ContainsFunc(addresses, addressPattern.isAnyHost):
		for _, address := range addresses {
			address.port = "" // A consumer has no port.
			o.consumers = append(o.consumers, address)
		}
	case o.side == dubbourl.SideProvider && len(o.addresses) == 0:
		o.addresses = addresses
	}
	return o, o.setChanges(item.Parameters)
}

func (o *override) affectsConsumers() bool {
	return slices.ContainsFunc(dubbourl.OverridableKeys, func(key string) bool { return o.changes[key] != "" })
}
