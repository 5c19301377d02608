package registry

import (
	"fmt"
	"slices"
	"strings"
)

const (
	maxHedgePrefixes    = 100
	maxHedgePrefixBytes = 1024
)

// MatchHedge returns the longest prefix in Hedge, which must be normalized, that matches path on whole segments.
// path has no query. ok is false if there is none, and the call must not run twice.
func (s Settings) MatchHedge(path string) (prefix string, ok bool) {
	for _, prefix := range slices.Backward(s.Hedge) { // A prefix sorts before its extensions.
		rest, hasPrefix := strings.CutPrefix(path, prefix)
		if hasPrefix && (rest == "" || rest[0] == '/' || prefix == "/") {
			return prefix, true
		}
	}
	return "", false
}

// normalizeHedge returns the prefixes sorted, with a leading slash and without a trailing one.
func normalizeHedge(prefixes []string) ([]string, error) {
	if len(prefixes) > maxHedgePrefixes {
		return nil, fmt.Errorf("hedge has %d prefixes, over the limit of %d", len(prefixes), maxHedgePrefixes)
	}
	var normalized []string
	for _, prefix := range prefixes {
		prefix = strings.TrimSpace(prefix)
		err := validateHedgePrefix(prefix)
		if err != nil {
			return nil, err
		}
		normalized = append(normalized, "/"+strings.Trim(prefix, "/"))
	}
	slices.Sort(normalized)
	return slices.Compact(normalized), nil
}

func validateHedgePrefix(prefix string) error {
	isInvalidRune := func(r rune) bool { return r <= ' ' || r == 0x7f || strings.ContainsRune("?#*,", r) }
	switch {
	case !strings.HasPrefix(prefix, "/"):
		return fmt.Errorf("hedge prefix %.80q does not begin with a slash; write a path such as /shop.Orders/Get, or / for every call", prefix)
	case len(prefix) > maxHedgePrefixBytes:
		return fmt.Errorf("hedge prefix %.80q has %d bytes, over the limit of %d", prefix, len(prefix), maxHedgePrefixBytes)
	case strings.ContainsFunc(prefix, isInvalidRune) || strings.Contains(prefix, "//"):
		return fmt.Errorf("hedge prefix %.80q is not one path: it must have no space, comma, wildcard, query or empty segment", prefix)
	}
	return nil
}
