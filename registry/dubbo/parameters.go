package dubbo

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
)

// WithParameters returns a copy of l with this consumer's parameters, for the rules that test them.
// "host" is by default $DUBBO_IP_TO_REGISTRY, or else the machine's first non-loopback IPv4 address.
func (l Layout) WithParameters(parameters map[string]string) Layout {
	query := url.Values{}
	for key, value := range parameters {
		query.Set(key, value)
	}
	l.encodedParameters = query.Encode()
	return l
}

func (l Layout) getParameters() map[string]string {
	query, _ := url.ParseQuery(l.encodedParameters) // WithParameters has encoded it.
	parameters := make(map[string]string, len(query))
	for key := range query {
		parameters[key] = query.Get(key)
	}
	return parameters
}

// formatParameters returns the parameters as they appear in Layout.ID, sorted by key.
func formatParameters(parameters map[string]string) string {
	var text strings.Builder
	for _, key := range slices.Sorted(maps.Keys(parameters)) {
		fmt.Fprintf(&text, " %q=%q", key, parameters[key])
	}
	return text.String()
}
