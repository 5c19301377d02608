package admin

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/usherlb/usher/registry"
)

// ListUnservedRoutes returns the sorted patterns of the routes that have instances in view, none of
// which accepts calls under settings. It covers the routes that those instances declare, and the
// elements of routes that come from the configuration.
func ListUnservedRoutes(view *registry.View, settings registry.Settings, routes []Route) []string {
	var unserved []string
	isServed := map[string]bool{}
	for i := range view.Instances {
		for _, route := range view.Instances[i].Routes {
			pattern := strings.TrimRight(route, "/") + "/"
			isServed[pattern] = isServed[pattern] || settings.AllowsCalls(&view.Instances[i])
		}
	}
	for pattern, served := range isServed {
		if !served {
			unserved = append(unserved, pattern)
		}
	}
	for _, route := range routes {
		if route.Declared || route.Service != view.Service {
			continue
		}
		if areAllMatchesUnavailable(view, settings, route.Metadata) {
			unserved = append(unserved, route.Pattern)
		}
	}
	slices.Sort(unserved)
	return slices.Compact(unserved)
}

// HasNoServingInstance reports whether view has instances, none of which accepts calls under settings.
func HasNoServingInstance(view *registry.View, settings registry.Settings) bool {
	return areAllMatchesUnavailable(view, settings, nil)
}

// areAllMatchesUnavailable reports whether some instances match labels, and none of them accepts calls.
func areAllMatchesUnavailable(view *registry.View, settings registry.Settings, labels map[string]string) bool {
	hasMatch := false
	for i := range view.Instances {
		if inst := &view.Instances[i]; inst.Matches(labels) {
			if settings.AllowsCalls(inst) {
				return false
			}
			hasMatch = true
		}
	}
	return hasMatch
}

// DescribeUnservedRoute returns the warning for a result of ListUnservedRoutes.
func DescribeUnservedRoute(pattern string) string {
	return fmt.Sprintf("route %s has no instance left to take calls", pattern)
}

// DescribeUnservedService returns the warning for a service for which HasNoServingInstance is true.
func DescribeUnservedService(service string) string {
	return fmt.Sprintf("every instance of %s is drained or has weight 0 or a share of 0%%", service)
}

// ListWarnings describes the effects of settings that are valid, but seldom intended.
// The parameter routes is passed to ListUnservedRoutes.
func ListWarnings(view *registry.View, settings registry.Settings, routes []Route) (warnings []string) {
	if HasNoServingInstance(view, settings) {
		warnings = append(warnings, DescribeUnservedService(view.Service))
	}
	for _, pattern := range ListUnservedRoutes(view, settings, routes) {
		warnings = append(warnings, DescribeUnservedRoute(pattern))
	}
	for _, target := range settings.Split {
		if !slices.ContainsFunc(view.Instances, func(inst registry.Instance) bool { return inst.Matches(target.Match) }) {
			warnings = append(warnings, fmt.Sprintf("no instance of %s has %s", view.Service, FormatLabels(target.Match)))
		}
	}
	return warnings
}

// FormatLabels returns the sorted, comma-separated key=value pairs of labels, with secrets redacted.
func FormatLabels(labels map[string]string) string {
	labels = registry.RedactMetadata(labels)
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		pairs = append(pairs, key+"="+labels[key])
	}
	return strings.Join(pairs, ",")
}

// RedactSettings returns settings with the secrets in the split's labels redacted.
func RedactSettings(settings registry.Settings) registry.Settings {
	settings.Split = slices.Clone(settings.Split)
	for i, target := range settings.Split {
		settings.Split[i].Match = registry.RedactMetadata(target.Match)
	}
	return settings
}

// listWarnings is ListWarnings with the gateway's routes.
func (s *server) listWarnings(view *registry.View, settings registry.Settings) []string {
	var routes []Route
	if slices.ContainsFunc(view.Instances, func(inst registry.Instance) bool { return !settings.AllowsCalls(&inst) }) {
		for _, info := range s.Gateway.Routes() {
			routes = append(routes, Route{Pattern: info.Pattern(), Service: info.Service, Declared: info.Declared, Metadata: info.Metadata})
		}
	}
	return ListWarnings(view, settings, routes)
}
