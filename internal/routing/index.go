package routing

import "strings"

// routeIndex holds routes by host, and then by prefix. The zero value is empty.
type routeIndex[T any] struct {
	anyHost *prefixIndex[T]
	byHost  map[string]*prefixIndex[T]
}

// prefixIndex holds the routes of one host pattern.
type prefixIndex[T any] struct {
	routes          map[string][]*Route[T] // by prefix, in insertion order
	maxPrefixLength int
}

func (x *routeIndex[T]) add(r *Route[T], prefix string) {
	host := r.Pattern.Host
	prefixes := x.anyHost
	if host != "" {
		prefixes = x.byHost[host]
	}
	if prefixes == nil {
		prefixes = &prefixIndex[T]{routes: map[string][]*Route[T]{}}
	}
	prefixes.routes[prefix] = append(prefixes.routes[prefix], r)
	prefixes.maxPrefixLength = max(prefixes.maxPrefixLength, len(prefix))
	switch {
	case host == "":
		x.anyHost = prefixes
	case x.byHost == nil:
		x.byHost = map[string]*prefixIndex[T]{host: prefixes}
	default:
		x.byHost[host] = prefixes
	}
}

// findPrefixIndexes returns the routes of the exact host of authority, of its wildcard
// ("*.example.com") and of any host, in that order. Each element may be nil.
func (x *routeIndex[T]) findPrefixIndexes(authority string) [3]*prefixIndex[T] {
	indexes := [3]*prefixIndex[T]{2: x.anyHost}
	if len(x.byHost) > 0 {
		host := canonicalizeHost(authority)
		indexes[0] = x.byHost[host]
		if dotIndex := strings.IndexByte(host, '.'); dotIndex > 0 {
			indexes[1] = x.byHost["*"+host[dotIndex:]]
		}
	}
	return indexes
}

// findLongestMatch returns the matching route with the longest prefix, or nil. p may be nil.
func (p *prefixIndex[T]) findLongestMatch(path string, hasHeader HeaderMatcher) *Route[T] {
	if p == nil {
		return nil
	}
	if path == "*" { // as in "OPTIONS *"
		path = ""
	}
	end := len(path)
	if end > p.maxPrefixLength {
		end = strings.LastIndexByte(path[:p.maxPrefixLength+1], '/')
	}
	for ; end >= 0; end = strings.LastIndexByte(path[:end], '/') {
		for _, r := range p.routes[path[:end]] {
			if r.matchesHeaders(hasHeader) {
				return r
			}
		}
	}
	return nil
}
