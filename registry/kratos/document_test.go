package kratos

import (
	"fmt"
	"strings"
	"testing"

	"github.com/usherlb/usher/registry"
)

func TestDecodeSelectsEndpoint(t *testing.T) {
	const both = `"http://127.0.0.1:8000","grpc://127.0.0.1:9000"`
	for _, c := range []struct {
		layout              Layout
		endpoints, expected string
	}{
		{Layout{}, both, "grpc 127.0.0.1:9000"},
		{Layout{Protocol: " HTTP "}, both, "http 127.0.0.1:8000"},
		{Layout{Protocol: "h2c"}, both, "h2c 127.0.0.1:8000"},
		{Layout{}, `"https://[::1]:8443"`, "http [::1]:8443"},
		{Layout{}, `"grpc://127.0.0.1:1?isSecure=true","grpc://127.0.0.1:2?isSecure=false"`, "grpc 127.0.0.1:2"},
		{Layout{TLS: true}, `"grpc://127.0.0.1:1","grpcs://127.0.0.1:2"`, "grpc 127.0.0.1:2"},
		{Layout{Protocol: "grpc"}, `"http://127.0.0.1:8000"`, "no grpc endpoint"},
		{Layout{}, `"127.0.0.1:9000"`, "is not a URL"},
	} {
		inst, err := c.layout.decode("orders", fmt.Appendf(nil, `{"id":"a","name":"orders","version":"","metadata":null,"endpoints":[%s]}`, c.endpoints))
		if actual := fmt.Sprint(inst.Protocol, " ", inst.Address, " ", err); !strings.Contains(actual, c.expected) {
			t.Errorf("%+v with %s: %s, expected %s", c.layout, c.endpoints, actual, c.expected)
		}
	}
}

func TestDecodeRejectsAnotherServiceName(t *testing.T) {
	_, err := Layout{}.decode("orders", []byte(`{"name":"billing","endpoints":["grpc://127.0.0.1:1"]}`))
	if err == nil || !strings.Contains(err.Error(), `"billing"`) {
		t.Errorf("error = %v, expected one that names billing", err)
	}
}

func TestPublishedDocumentRoundTrips(t *testing.T) {
	layout := Layout{TLS: true}
	nodeSet, err := layout.Encode(registry.Instance{
		Service: "orders", Address: "[::1]:9000", Protocol: "grpc", Weight: new(50),
		Metadata: map[string]string{"version": "v2", "zone": "a"},
	})
	data := nodeSet.Nodes["/microservices/orders/[::1]:9000"]
	const expected = `{"id":"[::1]:9000","name":"orders","version":"v2","metadata":{"weight":"50","zone":"a"},"endpoints":["grpcs://[::1]:9000"]}`
	if err != nil || string(data) != expected {
		t.Fatalf("Encode = %s, %v; expected %s", data, err, expected)
	}
	inst, err := layout.decode("orders", data)
	if err != nil || inst.Address != "[::1]:9000" || *inst.Weight != 50 || fmt.Sprint(inst.Metadata) != "map[version:v2 zone:a]" {
		t.Errorf("decode = %+v, %v", inst, err)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte(`{"name":"orders","metadata":{"weight":"7"},"endpoints":["grpc://127.0.0.1:1?isSecure=false"]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		if inst, err := (Layout{}).decode("orders", data); err == nil && (inst.Address == "" || inst.Protocol == "") {
			t.Errorf("accepted %q as %+v", data, inst)
		}
	})
}
