package rules

import (
	"testing"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry/dubbo/internal/dubbourl"
)

func TestAddressPatterns(t *testing.T) {
	for pattern, expected := range map[string]bool{
		"127.0.3.4": true, "127.0.3.4:80": true, "127.0.3.4:81": false, "0.0.0.0:80": true, "0.0.0.0:*": true, "*": true,
		"127.0.1-3.*": true, "127.0.1-2.*": false, "127.0.0.0/16": true, "127.0.0.0/24": false, "::1": false, "my-host": false,
	} {
		set, err := parseAddresses([]string{pattern})
		if err != nil || set.contains("127.0.3.4:80") != expected {
			t.Errorf("%s: expected %v; error %v", pattern, expected, err)
		}
	}
}

func FuzzDecodeRule(f *testing.F) {
	f.Add([]byte("configs: [{side: provider, addresses: ['127.0.1-3.*'], parameters: {weight: 1}}]"))
	f.Add([]byte("tags: [{name: t, match: [{key: k, value: {regex: a}}]}]"))
	f.Add([]byte("conditions: ['method=a*,b & host!=c => port=1~2']"))
	f.Add([]byte(dubbourl.Escape("override://127.0.0.1:1/a.B?weight=3&~x=y")))
	f.Fuzz(func(t *testing.T, data []byte) {
		overrides, _ := decodeRule("app.configurators", "app", data)
		_, _ = decodeRule("app.tag-router", "app", data)
		_, _ = decodeRule("app.condition-router", "app", data)
		set := Set{iface: "a.B", Overrides: append(overrides.overrides, decodeLegacyRule(string(data)).overrides...)}
		changes := set.GetChanges(&dubbourl.Provider{Address: "127.0.0.1:1", Application: "app"})
		testutil.RequireNoError(t, dubbourl.ValidateNumbers(func(key string) string { return changes[key] }))
	})
}
