package dubbo

import (
	"slices"

	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/dubbo/internal/dubbourl"
)

// Match returns a consumer's provider filter. Group and version are each an exact value, a comma-separated
// list, or "*" for any; "" matches only providers that have none. An instance with unknown group and version
// never matches, since a call to it might silently reach another version.
func Match(group, version string) func(*registry.Instance) bool {
	groups, versions := dubbourl.SplitList(group), dubbourl.SplitList(version)
	accepts := func(expected []string, value string) bool {
		return len(expected) == 0 && value == "" || slices.Contains(expected, value) || slices.Contains(expected, "*")
	}
	return func(inst *registry.Instance) bool {
		labels := inst.Metadata
		return labels[dubbourl.KeyUnknown] == "" && accepts(groups, labels[dubbourl.KeyGroup]) && accepts(versions, labels[dubbourl.KeyVersion])
	}
}
