package rules

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/dubbo/internal/dubbourl"
)

// Router is the tag and condition rules in effect for this consumer. Tests of the consumer and the providers are
// evaluated here, when znodes change. The pool evaluates only the tests of a call's method and headers.
type Router struct {
	TagRule    *registry.TagRule
	tags       []*tag
	Conditions []registry.ConditionRule
	selectors  map[registry.SubsetID]func(*dubbourl.Provider) bool
}

// HasSameSelectors reports whether r and other, which may be nil, label every instance equally.
func (r *Router) HasSameSelectors(other *Router) bool {
	sameID := func(_, _ func(*dubbourl.Provider) bool) bool { return true }
	return other != nil && maps.EqualFunc(r.selectors, other.selectors, sameID) && slices.Equal(r.tags, other.tags)
}

// addSelector returns the ID of the subset that description defines and selects implements.
func (r *Router) addSelector(description string, selects func(*dubbourl.Provider) bool) registry.SubsetID {
	id := registry.SubsetID(xxhash.Sum64String(description))
	r.selectors[id] = selects
	return id
}

// LabelInstance adds to inst the subsets of p, and the tags that rules assign to it.
func (r *Router) LabelInstance(inst *registry.Instance, p *dubbourl.Provider) {
	for id, selects := range r.selectors {
		if selects(p) {
			inst.Subsets = append(inst.Subsets, id)
		}
	}
	slices.Sort(inst.Subsets)
	tags := dubbourl.SplitList(inst.Metadata[dubbourl.KeyTag])
	for _, t := range r.tags {
		if t.selects(p) && !slices.Contains(tags, t.name) {
			tags = append(tags, t.name)
			inst.Metadata[dubbourl.KeyTag] = strings.Join(tags, ",")
		}
	}
}

// CompileRouter orders the rules as Dubbo does. The rules of one provider's application apply to the
// providers of every application. Each group and version is routed separately.
func (s *Set) CompileRouter(providers map[string]*dubbourl.Provider) *Router {
	r := &Router{
		TagRule:   &registry.TagRule{Header: dubbourl.KeyTag, ForceHeader: "dubbo.force.tag", Label: dubbourl.KeyTag},
		selectors: map[registry.SubsetID]func(*dubbourl.Provider) bool{},
	}
	for _, app := range slices.Sorted(maps.Keys(s.getProviderApplications())) {
		if doc := s.documents[app+".tag-router"]; doc != nil {
			r.addTags(doc.tags, providers)
		}
	}
	r.defineTags()
	for _, v := range slices.SortedFunc(maps.Keys(s.variants), compareVariants) {
		consumer := maps.Clone(s.consumer)
		consumer[dubbourl.KeyGroup], consumer[dubbourl.KeyVersion] = v.group, v.version
		for _, c := range s.getConditions(v) {
			r.addCondition(c, v, consumer)
		}
	}
	return r
}

func compareVariants(a, b variant) int {
	return cmp.Or(cmp.Compare(a.group, b.group), cmp.Compare(a.version, b.version))
}

// getConditions returns the conditions of the service, of its providers' applications,
// of the consumer's application, and then of URLs.
func (s *Set) getConditions(v variant) []*condition {
	subjects := []string{s.iface + ":" + v.version + ":" + v.group}
	for _, app := range slices.Sorted(maps.Keys(s.variants[v])) {
		if app != s.consumer[dubbourl.KeyApplication] {
			subjects = append(subjects, app)
		}
	}
	var conditions, legacy []*condition
	for _, subject := range append(subjects, s.consumer[dubbourl.KeyApplication]) {
		if doc := s.documents[subject+".condition-router"]; doc != nil {
			conditions = append(conditions, doc.conditions...)
		}
	}
	for _, path := range slices.Sorted(maps.Keys(s.legacy)) {
		for _, c := range s.legacy[path].conditions {
			if c.variant == v {
				legacy = append(legacy, c)
			}
		}
	}
	slices.SortStableFunc(legacy, func(a, b *condition) int { return cmp.Compare(a.priority, b.priority) })
	return append(conditions, legacy...)
}

// addTags omits a tag whose match selects no provider, since Dubbo treats it as undefined.
func (r *Router) addTags(tags []*tag, providers map[string]*dubbourl.Provider) {
	for _, t := range tags {
		defined := len(t.addresses) > 0
		for _, p := range providers {
			defined = defined || t.selects(p)
		}
		if defined {
			r.tags = append(r.tags, t)
		}
	}
}

func (r *Router) defineTags() {
	byName := map[string][]*tag{}
	for _, t := range r.tags {
		byName[t.name] = append(byName[t.name], t)
		if t.forced && !slices.Contains(r.TagRule.Forced, t.name) {
			r.TagRule.Forced = append(r.TagRule.Forced, t.name)
		}
	}
	if len(byName) > 0 {
		r.TagRule.Subsets = map[string]registry.SubsetID{}
	}
	for name, tags := range byName {
		r.TagRule.Subsets[name] = r.addSelector("tag "+name, func(p *dubbourl.Provider) bool {
			return slices.ContainsFunc(tags, func(t *tag) bool { return t.selects(p) })
		})
	}
}

// addCondition adds c for the providers of one variant, unless c does not match consumer.
func (r *Router) addCondition(c *condition, v variant, consumer map[string]string) {
	compiled := registry.ConditionRule{Name: c.name, Force: c.force}
	for _, clause := range c.when {
		header, isAttachment := parseAttachmentKey(clause.key)
		switch {
		case clause.key == "method" || clause.key == "methods":
			compiled.Calls = append(compiled.Calls, registry.CallCondition{Patterns: clause.Patterns})
		case isAttachment && header != "":
			compiled.Calls = append(compiled.Calls, registry.CallCondition{Header: header, Patterns: clause.Patterns})
		case isAttachment && !clause.Match(unreadableAttachment):
			return
		case !isAttachment && !clause.Match(consumer[clause.key]):
			return
		}
	}
	compiled.Scope = r.addSelector(fmt.Sprintf("variant %q %q", v.group, v.version), func(p *dubbourl.Provider) bool {
		return p.Group == v.group && p.Version == v.version
	})
	for _, d := range c.destinations {
		clauses := resolveClauses(d.clauses, consumer)
		subset := r.addSelector(fmt.Sprintf("providers %q", clauses), func(p *dubbourl.Provider) bool {
			return !slices.ContainsFunc(clauses, func(c clause) bool { return !c.Match(p.GetRuleValue(c.key)) })
		})
		compiled.Destinations = append(compiled.Destinations, registry.Destination{Subset: subset, Weight: d.weight})
	}
	r.Conditions = append(r.Conditions, compiled)
}

// unreadableAttachment is what Dubbo compares in place of an attachment whose name it cannot parse.
const unreadableAttachment = "dubbo_internal_not_found_argument_condition_value"

// parseAttachmentKey reads "attachments[name]". The header is "" if Dubbo cannot, as with a dot in the name.
func parseAttachmentKey(key string) (header string, isAttachment bool) {
	key, _, _ = strings.Cut(key, ".")
	rest, isAttachment := strings.CutPrefix(key, "attachments")
	if len(rest) < 3 || rest[0] != '[' || rest[len(rest)-1] != ']' {
		return "", isAttachment
	}
	return strings.ToLower(rest[1 : len(rest)-1]), isAttachment
}

// resolveClauses replaces each "$key" of a provider's conditions by the consumer's parameter.
func resolveClauses(clauses []clause, consumer map[string]string) []clause {
	resolve := func(patterns []string) (resolved []string) {
		for _, pattern := range patterns {
			if key, isReference := strings.CutPrefix(pattern, "$"); isReference {
				pattern = consumer[key]
			} else if strings.HasSuffix(pattern, "~") {
				pattern = "*" // Dubbo cannot parse an open range, and then matches every provider.
			}
			resolved = append(resolved, pattern)
		}
		return resolved
	}
	resolved := make([]clause, len(clauses))
	for i, c := range clauses {
		resolved[i] = clause{c.key, registry.Patterns{Include: resolve(c.Include), Exclude: resolve(c.Exclude)}}
	}
	return resolved
}
