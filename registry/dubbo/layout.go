// Package dubbo reads and writes the znodes of Apache Dubbo, so that Go servers
// can be Triple providers and Go clients can find Dubbo's.
//
// Pass a Layout to registry.From to watch, and to provider.AlsoIn to register. A
// service's name is that of its Dubbo interface.
package dubbo

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/dubbo/internal/dubbourl"
)

// Layout is a registry.Layout for Dubbo's interface and application levels, and
// its operators' rules. The zero value uses Dubbo's default paths.
//
// Views list every group, version and protocol; Match selects among them. An instance has the
// labels "group", "version", "application", "dubbo.tag" and "zone".
type Layout struct {
	// Root is the "group" of Dubbo's registry settings. The default is /dubbo.
	Root string
	// InstanceRoot holds the applications' instances. The default is Root or, if
	// that is /dubbo, /services.
	InstanceRoot string
	// RuleRoot holds the operators' YAML rules. The default is /dubbo/config/dubbo
	// regardless of Root, since Dubbo's configuration center has its own root.
	RuleRoot string

	// Application names this program. A provider's default is the name of its
	// service. A consumer's is "usher"; it selects the rules meant for that consumer.
	Application string
	// Interface is the Java interface of a provider that has one gRPC service. The
	// default is the service's name in the java_package of its protobuf file.
	Interface string
	// Group and Version are those of a provider, or of a consumer's znode.
	Group, Version string
	// Tag restricts a provider to the calls with that tag.
	Tag string
	// WarmUp is how long a provider takes to reach its full weight. The default is
	// that of the instance, which is none unless set.
	WarmUp time.Duration

	// encodedParameters is set by WithParameters. It is a URL query and not a map, so that Layout is comparable.
	encodedParameters string
}

const defaultRoot = "/dubbo"

// reservedNames lists the children of Root that are not interfaces.
var reservedNames = []string{"config", "mapping", "metadata"}

func normalizePath(path string) string {
	path = strings.Trim(strings.TrimSpace(path), "/")
	if path == "" {
		return ""
	}
	return "/" + path
}

// withDefaults returns l in canonical form.
func (l Layout) withDefaults() Layout {
	l.Root = cmp.Or(normalizePath(l.Root), defaultRoot)
	defaultInstanceRoot := l.Root
	if l.Root == defaultRoot {
		defaultInstanceRoot = "/services"
	}
	l.InstanceRoot = cmp.Or(normalizePath(l.InstanceRoot), defaultInstanceRoot)
	l.RuleRoot = cmp.Or(normalizePath(l.RuleRoot), defaultRoot+"/config/dubbo")
	for _, text := range []*string{&l.Application, &l.Interface, &l.Group, &l.Version, &l.Tag} {
		*text = strings.TrimSpace(*text)
	}
	return l
}

// ID implements registry.Layout.
func (l Layout) ID() (string, error) {
	l = l.withDefaults()
	roots := []string{l.Root, l.InstanceRoot, l.RuleRoot}
	for _, root := range roots {
		for segment := range strings.SplitSeq(root[1:], "/") {
			if err := validatePathSegment("path element", segment); err != nil {
				return "", fmt.Errorf("dubbo: root %.200q: %w", root, err)
			}
		}
	}
	return strings.TrimSpace("dubbo "+strings.Join(roots, " ")+" "+l.Application) + formatParameters(l.getParameters()), nil
}

// ShutdownDelay is how long a provider keeps serving after its znodes are deleted. Dubbo's consumers delay a
// notification by five seconds. One whose dial fails in that time does not dial again for a minute.
func (Layout) ShutdownDelay() time.Duration { return 6 * time.Second }

// Indexes implements registry.Layout.
func (l Layout) Indexes() []registry.Index {
	l = l.withDefaults()
	getInterface := func(child string) string {
		// If applications and interfaces share a parent, only the dot of a package name distinguishes them.
		if slices.Contains(reservedNames, child) || l.InstanceRoot == l.Root && !strings.Contains(child, ".") {
			return ""
		}
		name, err := url.QueryUnescape(child)
		if err != nil {
			return child // the registry reports it as an invalid name
		}
		return name
	}
	return []registry.Index{{Path: l.Root, Service: getInterface}, {Path: l.Root + "/mapping"}}
}

func (l Layout) getInterfacePath(iface string) string { return l.Root + "/" + dubbourl.Escape(iface) }

func (l Layout) getCategoryPath(iface, category string) string {
	return l.getInterfacePath(iface) + "/" + category
}

func (l Layout) getMappingPath(iface string) string { return l.Root + "/mapping/" + iface }

func (l Layout) getMetadataPath(app, revision string) string {
	return l.Root + "/metadata/" + app + "/" + revision
}

func (l Layout) getApplicationPath(app string) string { return l.InstanceRoot + "/" + app }
