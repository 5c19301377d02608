package plugin

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	"google.golang.org/grpc/resolver"
)

const (
	healthCheckField = "healthCheckConfig"
	policyField      = "loadBalancingConfig"
	policyValue      = `[{"` + Name + `":{}}]`
	// policyOnlyConfig is the service config that selects the policy and sets nothing else.
	policyOnlyConfig = `{"` + policyField + `":` + policyValue + `}`
)

// defaultConfig holds what the resolver needs from a connection's grpc.WithDefaultServiceConfig.
type defaultConfig struct {
	// merged is that config with this policy selected. gRPC uses either the
	// resolver's config or the default one, and never merges them.
	merged string
	// selectsPolicy is true if the default config itself names this policy first.
	selectsPolicy bool
	// healthService is its healthCheckConfig.serviceName, or "".
	healthService string
}

// parseDefaultConfig parses the default service config of cc. As in gRPC, field names are case-insensitive.
func parseDefaultConfig(cc resolver.ClientConn) defaultConfig {
	var fields map[string]json.RawMessage
	err := json.Unmarshal([]byte(findDefaultConfigJSON(reflect.ValueOf(cc))), &fields)
	if err != nil || fields == nil {
		return defaultConfig{merged: policyOnlyConfig} // There is none: gRPC has already rejected a malformed one.
	}
	// gRPC has validated the types of the fields, so decoding them cannot fail.
	var policies []map[string]json.RawMessage
	var healthCheck struct{ ServiceName string }
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		switch {
		case strings.EqualFold(name, policyField):
			_ = json.Unmarshal(fields[name], &policies)
			delete(fields, name)
		case strings.EqualFold(name, healthCheckField):
			_ = json.Unmarshal(fields[name], &healthCheck)
		}
	}
	fields[policyField] = json.RawMessage(policyValue)
	merged, _ := json.Marshal(fields) // Every value is valid JSON.
	return defaultConfig{
		merged:        string(merged),
		selectsPolicy: len(policies) > 0 && policies[0][Name] != nil,
		healthService: healthCheck.ServiceName,
	}
}

// findDefaultConfigJSON returns the text of a connection's default service config, or "".
//
// gRPC has no API for it, so this follows unexported fields from the resolver's
// wrappers to the dial options. It reads only what is fixed before a resolver
// is built. If gRPC renames a field, it returns "" and a test fails.
func findDefaultConfigJSON(v reflect.Value) string {
	switch v.Kind() {
	case reflect.String:
		return v.String()
	case reflect.Pointer, reflect.Interface:
		return findDefaultConfigJSON(v.Elem())
	case reflect.Struct:
		for _, name := range [...]string{"defaultServiceConfigRawJSON", "dopts", "cc", "parent"} {
			if field := v.FieldByName(name); field.IsValid() {
				return findDefaultConfigJSON(field)
			}
		}
	}
	return ""
}
