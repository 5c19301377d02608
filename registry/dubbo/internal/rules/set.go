package rules

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/dubbo/internal/dubbourl"
	"github.com/usherlb/usher/zoo"
)

// Set watches the rules that apply to one interface. Only the callbacks of its WatchContext may use it.
type Set struct {
	ruleRoot string
	iface    string
	wc       *registry.WatchContext
	consumer map[string]string // the consumer's parameters

	legacy    map[string]rule      // by path
	names     map[string]bool      // of every YAML rule
	documents map[string]*document // those that concern the interface, by name
	isChanged bool
	variants  map[variant]map[string]bool // the applications that provide each

	Overrides Overrides // in effect, by ascending precedence
}

// document is a YAML rule. If its znode becomes invalid, the last valid version stays in effect.
type document struct {
	rule
	err  error
	app  string // "" if it belongs to a service
	stop func()
}

// Config selects the rules that a Set watches.
type Config struct {
	Interface     string
	InterfacePath string            // the parent of the URL rules' directories
	RuleRoot      string            // the parent of the YAML rules
	Consumer      map[string]string // the consumer's parameters, except group and version
}

// Watch opens the watches of a Set on wc.
func Watch(wc *registry.WatchContext, config Config) *Set {
	s := &Set{
		ruleRoot: config.RuleRoot, iface: config.Interface, wc: wc, isChanged: true, consumer: config.Consumer,
		legacy: map[string]rule{}, names: map[string]bool{}, documents: map[string]*document{},
	}
	for _, category := range []string{"configurators", "routers"} {
		dir := config.InterfacePath + "/" + category
		wc.WatchNames(dir, func(update zoo.CacheUpdate) {
			for _, name := range update.Removed {
				delete(s.legacy, dir+"/"+name)
			}
			for _, child := range update.Changed {
				s.legacy[dir+"/"+child.Name] = decodeLegacyRule(child.Name)
			}
			s.isChanged = true
		})
	}
	wc.WatchNames(config.RuleRoot, func(update zoo.CacheUpdate) {
		for _, name := range update.Removed {
			delete(s.names, name)
		}
		for _, child := range update.Changed {
			s.names[child.Name] = true
		}
	})
	return s
}

// Reconcile watches the rules of providers, adds the rules' errors to problems by
// path, and reports whether the rules in effect have changed.
func (s *Set) Reconcile(providers map[string]*dubbourl.Provider, problems map[string]error) (changed bool) {
	s.watchDocuments(providers)
	for path, r := range s.legacy {
		if len(r.unapplied) == 0 {
			continue
		}
		if strings.Contains(path, dubbourl.KeyToken) { // otherwise the parameters are kept, since they identify the rule
			path = dubbourl.TrimParams(path)
		}
		problems[path] = r.formatError()
	}
	for name, doc := range s.documents {
		if path := s.ruleRoot + "/" + name; doc.err != nil {
			problems[path] = fmt.Errorf("rule not applied, and any earlier version stays in force: %w", doc.err)
		} else if len(doc.unapplied) > 0 {
			problems[path] = doc.formatError()
		}
	}
	changed = s.isChanged
	s.isChanged = false
	if changed {
		s.sortOverrides()
	}
	return changed
}

// recordVariants records which applications provide each variant. While there are no providers it keeps the
// last ones: pools may still call expired instances, and their rules must still apply.
func (s *Set) recordVariants(providers map[string]*dubbourl.Provider) {
	if len(providers) == 0 {
		return
	}
	s.variants = map[variant]map[string]bool{}
	for _, p := range providers {
		v := variant{p.Group, p.Version}
		if s.variants[v] == nil {
			s.variants[v] = map[string]bool{}
		}
		s.variants[v][p.Application] = true
	}
}

func (s *Set) getProviderApplications() map[string]bool {
	apps := map[string]bool{}
	for _, ofVariant := range s.variants {
		maps.Copy(apps, ofVariant)
	}
	return apps
}

func (s *Set) watchDocuments(providers map[string]*dubbourl.Provider) {
	s.recordVariants(providers)
	apps := s.getProviderApplications()
	apps[s.consumer[dubbourl.KeyApplication]] = true
	maps.DeleteFunc(s.documents, func(name string, doc *document) bool {
		isRemoved := !s.names[name] || doc.app != "" && !apps[doc.app]
		if isRemoved {
			doc.stop()
			s.isChanged = true
		}
		return isRemoved
	})
	for name := range s.names {
		subject, kind := splitRuleName(name)
		iface, _, _ := strings.Cut(subject, ":")
		if kind == "" || s.documents[name] != nil || !apps[subject] && iface != s.iface {
			continue
		}
		doc := &document{}
		if apps[subject] {
			doc.app = subject
		}
		doc.stop = s.wc.WatchData(s.ruleRoot+"/"+name, func(data []byte) {
			var r rule
			r, doc.err = decodeRule(name, doc.app, data)
			if doc.err == nil {
				doc.rule, s.isChanged = r, true
			}
		})
		s.documents[name] = doc
	}
}

// sortOverrides orders the overrides as Dubbo does: URLs, then applications' rules, then
// services'. A consumer's rules apply to what the providers' rules have registered.
func (s *Set) sortOverrides() {
	var legacy, ofApplications, ofServices []*override
	for _, path := range slices.Sorted(maps.Keys(s.legacy)) {
		legacy = append(legacy, s.legacy[path].overrides...)
	}
	slices.SortStableFunc(legacy, compareLegacy)
	for _, name := range slices.Sorted(maps.Keys(s.documents)) {
		if doc := s.documents[name]; doc.app == "" {
			ofServices = append(ofServices, doc.overrides...)
		} else {
			ofApplications = append(ofApplications, doc.overrides...)
		}
	}
	s.Overrides = legacy
	for _, side := range []string{dubbourl.SideProvider, dubbourl.SideConsumer} {
		for _, o := range slices.Concat(ofApplications, ofServices) {
			if o.side == side {
				s.Overrides = append(s.Overrides, o)
			}
		}
	}
}

// GetChanges returns the parameters of p that the rules override for this consumer.
func (s *Set) GetChanges(p *dubbourl.Provider) map[string]string {
	return s.Overrides.GetChanges(p, s.iface, s.consumer)
}
