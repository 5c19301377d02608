//go:build linux

package harness

import (
	"fmt"
	"slices"
	"strings"
)

// Select returns, in their original order, the items that have a name in the
// comma-separated list. An empty list selects all.
func Select[T any](items []T, list string, names func(T) []string) ([]T, error) {
	requested := strings.Fields(strings.ReplaceAll(strings.ToLower(list), ",", " "))
	var known []string
	var selected []T
	for _, item := range items {
		known = append(known, names(item)...)
		if len(requested) == 0 || slices.ContainsFunc(names(item), func(name string) bool { return slices.Contains(requested, name) }) {
			selected = append(selected, item)
		}
	}
	slices.Sort(known)
	for _, name := range requested {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("unknown name %q; choose from %s", name, strings.Join(slices.Compact(known), ", "))
		}
	}
	return selected, nil
}
