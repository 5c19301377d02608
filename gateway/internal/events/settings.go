package events

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/usherlb/usher/registry"
)

// diffSettings returns an event, without kind and service, for each difference between previous and current.
func diffSettings(previous, current registry.Settings) (events []Event) {
	addEvent := func(address, format string, args ...any) {
		events = append(events, Event{Address: address, Message: fmt.Sprintf(format, args...)})
	}
	for _, address := range current.Drained {
		if _, wasDrained := slices.BinarySearch(previous.Drained, address); !wasDrained {
			addEvent(address, "%s was drained", address)
		}
	}
	for _, address := range previous.Drained {
		if _, isDrained := slices.BinarySearch(current.Drained, address); !isDrained {
			addEvent(address, "%s was undrained", address)
		}
	}
	for _, address := range slices.Sorted(maps.Keys(current.Weights)) {
		if weight, wasSet := previous.Weights[address]; !wasSet || weight != current.Weights[address] {
			addEvent(address, "the weight of %s was set to %d", address, current.Weights[address])
		}
	}
	for _, address := range slices.Sorted(maps.Keys(previous.Weights)) {
		if _, isSet := current.Weights[address]; !isSet {
			addEvent(address, "the weight of %s was reset", address)
		}
	}
	if policy := describePolicy(current); policy != describePolicy(previous) {
		addEvent("", "the policy was set to %s", policy)
	}
	if !reflect.DeepEqual(previous.Split, current.Split) {
		addEvent("", "the split was set to %s", describeSplit(current.Split))
	}
	if !slices.Equal(previous.Hedge, current.Hedge) {
		addEvent("", "the hedged prefixes were set to %s", cmp.Or(strings.Join(current.Hedge, " "), "none"))
	}
	return events
}

func describePolicy(settings registry.Settings) string {
	if settings.Policy != registry.PolicyHash {
		return cmp.Or(settings.Policy, registry.PolicyLeastLoaded)
	}
	policy := "hash of cookie " + settings.HashCookie
	if settings.HashHeader != "" {
		policy = "hash of header " + settings.HashHeader
	}
	if settings.HashLoadFactor != 0 {
		policy += fmt.Sprintf(", with load factor %g", settings.HashLoadFactor)
	}
	return policy
}

func describeSplit(split []registry.SplitTarget) string {
	var targets []string
	for _, target := range split {
		var labels []string
		for key, value := range registry.RedactMetadata(target.Match) {
			labels = append(labels, key+"="+value)
		}
		slices.Sort(labels)
		targets = append(targets, fmt.Sprintf("%s:%g%%", strings.Join(labels, ","), target.Percent))
	}
	return cmp.Or(strings.Join(targets, " "), "none")
}
