// Package rules parses, watches and evaluates Dubbo's governance rules:
// overrides, tag routers and condition routers, as URLs and as YAML.
package rules

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/usherlb/usher/registry/dubbo/internal/dubbourl"
)

const maxRuleBytes = 256 << 10

// rule is the decoded content of one rule znode.
type rule struct {
	overrides  []*override
	tags       []*tag
	conditions []*condition
	unapplied  []error // why parts of it are not applied
}

func decodeLegacyRule(name string) rule {
	var r rule
	u, err := dubbourl.Decode(name)
	if err == nil && (u.Scheme == "route" || u.Scheme == "condition") && cmp.Or(u.Params["router"], "condition") == "condition" {
		r.conditions, err = decodeLegacyCondition(u)
	} else if err == nil {
		var o *override
		o, err = decodeLegacyOverride(u)
		if o != nil {
			r.overrides = []*override{o}
		}
	}
	if err != nil {
		r.unapplied = []error{err}
	}
	return r
}

// splitRuleName returns the service or application that a YAML rule belongs to,
// and its kind. Other configuration shares the rules' directory, and has no kind.
func splitRuleName(name string) (subject, kind string) {
	dot := strings.LastIndexByte(name, '.')
	kind = name[dot+1:]
	if dot > 0 && (kind == "configurators" || kind == "MESHAPPRULE" || strings.HasSuffix(kind, "-router")) {
		return name[:dot], kind
	}
	return "", ""
}

// decodeRule reads a YAML rule of the application app or, if that is "", of a service.
func decodeRule(name, app string, data []byte) (rule, error) {
	if len(data) > maxRuleBytes {
		return rule{}, fmt.Errorf("%d bytes are over the limit of %d", len(data), maxRuleBytes)
	}
	subject, kind := splitRuleName(name)
	service := strings.Split(subject, ":")
	isServiceKey := len(service) == 3 && !strings.Contains(subject, "*")
	reason := fmt.Errorf("a %s is not supported", kind)
	switch {
	case app != "" && kind == "configurators":
		return decodeOverrides(data, app)
	case app != "" && kind == "tag-router":
		return decodeTags(data)
	case kind == "condition-router" && (app != "" || isServiceKey):
		return decodeConditions(data, name)
	case kind == "tag-router":
		reason = errors.New("a tag router must be named after the providers' application")
	case (kind == "configurators" || kind == "condition-router") && !isServiceKey:
		reason = errors.New("its name must be interface:version:group, without wildcards")
	case kind == "configurators":
		r, err := decodeOverrides(data, "")
		for _, o := range r.overrides {
			o.services = []string{dubbourl.FormatServiceKey(service[2], service[0], service[1])}
		}
		return r, err
	}
	var doc struct{ Enabled *bool }
	err := yaml.Unmarshal(data, &doc)
	if len(data) == 0 || err == nil && doc.Enabled != nil && !*doc.Enabled {
		return rule{}, nil
	}
	return rule{unapplied: []error{reason}}, nil
}

func (r rule) formatError() error {
	reasons := make([]string, len(r.unapplied))
	for i, err := range r.unapplied {
		reasons[i] = err.Error()
	}
	summary := "rule not applied"
	if len(r.tags) > 0 || len(r.conditions) > 0 || slices.ContainsFunc(r.overrides, (*override).affectsConsumers) {
		summary = "rule applied only in part"
	}
	return fmt.Errorf("%s: %.1000s", summary, strings.Join(reasons, "; "))
}
