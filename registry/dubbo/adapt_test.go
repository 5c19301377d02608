package dubbo

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
)

func (fixture dubboFixture) register(l Layout, inst registry.Instance) *registry.Registration {
	fixture.t.Helper()
	r, err := fixture.reg.Register(inst, registry.OnlyIn(l))
	testutil.RequireNoError(fixture.t, err)
	testutil.RequireNoError(fixture.t, r.Wait(fixture.t.Context()))
	return r
}

// listChildren returns the unescaped names of a znode's children, one per line.
func (fixture dubboFixture) listChildren(path string) string {
	names, _, _ := fixture.reg.Zoo().Children(fixture.t.Context(), path)
	text, err := url.QueryUnescape(strings.Join(names, "\n"))
	testutil.RequireNoError(fixture.t, err)
	return text
}

// waitForCount waits until the names of a znode's children hold text exactly expected times.
func (fixture dubboFixture) waitForCount(path, text string, expected int) {
	fixture.t.Helper()
	testutil.WaitUntilNoError(fixture.t, func() error {
		if names := fixture.listChildren(path); strings.Count(names, text) != expected {
			return fmt.Errorf("%s has %q, expected %q %d times", path, names, text, expected)
		}
		return nil
	})
}

func TestApplicationLevelIsOmittedWhileItWouldHideProviders(t *testing.T) {
	fixture := newDubboFixture(t)
	const instances = "/services/go"
	fixture.writeURL("providers", "tri://127.0.0.1:8/a.B?application=shop&version=other")
	legacy := fixture.writeURL("providers", "tri://127.0.0.1:9/a.B?application=shop")
	for _, address := range []string{"127.0.0.1:1", "127.0.0.1:2"} {
		fixture.register(Layout{Application: "go"}, registry.Instance{Service: "a.B", Address: address})
		if names := fixture.listChildren(instances); names != "" {
			t.Fatalf("%q hides the interface-level provider", names)
		}
	}
	fixture.waitForCount("/dubbo/a.B/providers", "application=go", 2)
	fixture.deleteNode(legacy)
	fixture.waitForCount(instances, "127.0.0.1", 2)
	fixture.writeURL("providers", "tri://127.0.0.1:9/a.B?application=shop")
	fixture.waitForCount(instances, "127.0.0.1", 0)

	// This provider makes consumers use the application level, so the others must register there too.
	fixture.writeNode("/dubbo/metadata/shop/r", `{"services":{"a":{"name":"a.B","protocol":"tri"}}}`)
	fixture.writeNode("/services/shop/7", formatInstanceJSON(7, `"dubbo.metadata.revision":"r"`))
	fixture.writeNode("/dubbo/mapping/a.B", "go,shop")
	fixture.waitForCount(instances, "127.0.0.1", 2)

	// If its path differs from its interface, consumers see it only at the interface level.
	fixture.writeNode("/dubbo/metadata/shop/s", `{"services":{"a":{"name":"a.B","path":"proto.B","protocol":"tri"}}}`)
	fixture.writeNode("/services/shop/7", formatInstanceJSON(7, `"dubbo.metadata.revision":"s"`))
	fixture.waitForCount(instances, "127.0.0.1", 0)
}

func TestProviderRegistersAgainUnderProviderSideRules(t *testing.T) {
	fixture := newDubboFixture(t)
	const providers, ruleRoot = "/dubbo/a.B/providers", "/dubbo/config/dubbo/"
	fixture.writeNode(ruleRoot+"a.B::.configurators", `configs:
- {side: provider, addresses: ['127.0.0.1:1'], parameters: {disabled: true, timeout: 5000, unsafe: 'a&b'}}
- {side: provider, addresses: ['127.0.0.1:2'], parameters: {weight: 2}}
- {side: consumer, parameters: {weight: 3}}`)
	inst := registry.Instance{Service: "shop", Address: "127.0.0.1:1", Methods: map[string][]string{"a.B": nil, "a.C": nil}}
	r := fixture.register(Layout{}, inst)
	name := fixture.listChildren(providers)
	for text, expected := range map[string]bool{"disabled=true": true, "timeout=5000": true, "weight=100": true, "unsafe": false, "\n": false} {
		if strings.Contains(name, text) != expected {
			t.Errorf("%s: contains %q is not %v", name, text, expected)
		}
	}
	fixture.waitForCount("/dubbo/a.C/providers", "disabled", 0)
	data, _, err := fixture.reg.Zoo().Get(t.Context(), "/dubbo/metadata/shop/"+fixture.listChildren("/dubbo/metadata/shop"))
	testutil.RequireNoError(t, err)
	if strings.Count(string(data), `"disabled":"true"`) != 1 {
		t.Errorf("expected one disabled export in %s", data)
	}

	fixture.deleteNode(ruleRoot + "a.B::.configurators")
	fixture.waitForCount(providers, "disabled", 0)
	fixture.writeNode(ruleRoot+"shop.configurators", "configVersion: v3.0\nconfigs: [{side: provider, match: {address: {cird: 127.0.0.0/8}}, parameters: {weight: 4}}]")
	fixture.waitForCount(providers, "weight=4", 1)
	inst.Methods = map[string][]string{"a.D": nil}
	testutil.RequireNoError(t, r.Update(inst))
	fixture.waitForCount("/dubbo/a.D/providers", "weight=4", 1)
}

func TestLayoutNamesTheJavaInterface(t *testing.T) {
	fixture := newDubboFixture(t)
	l := Layout{Interface: "com.acme.api.Greeter"}
	fixture.register(l, registry.Instance{Service: "greeter.Greeter", Address: "127.0.0.1:1"})
	for _, text := range []string{"tri://127.0.0.1:1/greeter.Greeter?", "interface=com.acme.api.Greeter&"} {
		fixture.waitForCount("/dubbo/com.acme.api.Greeter/providers", text, 1)
	}
	_, err := l.Encode(registry.Instance{Service: "shop", Address: "127.0.0.1:1", Methods: map[string][]string{"a.B": nil, "a.C": nil}})
	if !strings.Contains(fmt.Sprint(err), "only one gRPC service") {
		t.Errorf("two services under one interface: error %v", err)
	}
}

func TestInstanceWithoutATriplePortIsReported(t *testing.T) {
	fixture := newDubboFixture(t)
	fixture.writeNode("/dubbo/mapping/a.B", "shop")
	fixture.writeNode("/services/shop/1", formatInstanceJSON(1, `"dubbo.metadata.revision":"r","meta-v":"2.0.0",
		"dubbo.endpoints":"[{\"port\":1,\"protocol\":\"dubbo\"}]","dubbo.metadata-service.url-params":"{\"port\":\"1\",\"protocol\":\"dubbo\"}"`))
	fixture.startWatcher(Layout{})("127.0.0.1:1 dubbo / 100", "!no Triple port")
}

func TestConditionsThatCannotApplyAreReported(t *testing.T) {
	fixture := newDubboFixture(t)
	fixture.writeURL("providers", "tri://127.0.0.1:1/a.B")
	const provider, path = "127.0.0.1:1 grpc / 100", "/dubbo/config/dubbo/a.B::.condition-router"
	waitForView := fixture.startWatcher(Layout{})
	fixture.writeNode(path, "conditions: ['arguments[0]=a => port=1', '=> port=1']")
	waitForView(provider, "!only in part: conditions[0]: it tests arguments")
	fixture.writeNode(path, "conditions: ['=> port==1']")
	if view := waitForView(provider, `!stays in force: conditions[0]: unexpected "=="`); len(view.Conditions) != 1 {
		t.Errorf("Conditions is %+v, expected the earlier rule", view.Conditions)
	}
}
