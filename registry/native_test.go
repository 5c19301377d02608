package registry

import (
	"fmt"
	"strings"
	"testing"

	"github.com/usherlb/usher/internal/testutil"
)

func TestDecodeNormalizesInstance(t *testing.T) {
	const plain = `{"address":"host:80","protocol":"grpc","weight":100}`
	for document, expected := range map[string]string{
		`{"address":"host:80"}`:                               plain,
		"\ufeff{\r\n\"Address\": \" HOST:080 \"\r\n}\r\n":     plain,
		`{"address":"host:80","protocol":" GRPC","later":[]}`: plain,
		`{"address":"host:80","weight":null,"load":null}`:     plain,
		`{"address":"[::FFFF:127.0.0.1]:80","weight":0}`:      `{"address":"127.0.0.1:80","protocol":"grpc","weight":0}`,
		`{"address":"[0:0::1]:80","load":0,"protocol":"H2C"}`: `{"address":"[::1]:80","protocol":"h2c","load":0,"weight":100}`,

		`{"address":"3f2a_b:80","routes":[" Shop.Test/Orders ","shop.test/Orders","/"]}`: `{"address":"3f2a_b:80","protocol":"grpc","weight":100,"routes":["shop.test/Orders","/"]}`,
	} {
		inst, err := decodeInstance("s", []byte(document))
		if actual := string(encodeInstance(inst)); err != nil || actual != expected {
			t.Errorf("%s: got %s, %v; expected %s", document, actual, err, expected)
		}
	}
}

func TestDecodeErrorsNameTheCause(t *testing.T) {
	for _, tc := range [][2]string{
		{``, "not a JSON"},
		{`host:80`, "not a JSON"},
		{`{"address":"h:1","load":"3"}`, "load"},
		{`null`, "address is missing"},
		{`{"address":"host"}`, "not host:port"},
		{`{"address":"http://host:80"}`, "not host:port"},
		{`{"address":"host:0"}`, "port"},
		{`{"address":"host:65536"}`, "port"},
		{`{"address":":80"}`, "wildcard"},
		{`{"address":"0.0.0.0:80"}`, "wildcard"},
		{`{"address":"[::]:80"}`, "wildcard"},
		{`{"address":"[::%eth0]:80"}`, "wildcard"},
		{`{"address":"[::ffff:0.0.0.0]:80"}`, "wildcard"},
		{`{"address":"0:80"}`, "host name"},
		{`{"address":"0x0:80"}`, "host name"},
		{`{"address":"a\r\nb:80"}`, "host name"},
		{`{"address":"h:1","protocol":"dubbo"}`, "protocol"},
		{`{"address":"h:1","weight":-1}`, "weight"},
		{`{"address":"h:1","load":1000000001}`, "load"},
		{`{"address":"h:1","routes":["orders"]}`, `no "/"`},
		{`{"address":"h:1","routes":["http://h/x"]}`, "scheme"},
		{`{"address":"h:1","routes":["/a?b"]}`, "query"},
		{`{"address":"h:1"}` + strings.Repeat(" ", maxDocumentBytes), "limit"},
	} {
		if _, err := decodeInstance("s", []byte(tc[0])); err == nil || !strings.Contains(err.Error(), tc[1]) {
			t.Errorf("%.60s: got %v, expected an error about %s", tc[0], err, tc[1])
		}
	}
}

func TestServiceNames(t *testing.T) {
	for _, name := range []string{"orders", "shop.Orders", "com.example.Greeter:1.0", "订单"} {
		if actual, err := normalizeServiceName(" " + name + "\r\n"); actual != name {
			t.Errorf("%q: got %q, %v", name, actual, err)
		}
	}
	for _, name := range []string{"", " ", ".", "..", "a/b", `a\b`, "a b", "a\x1b", "\xff", "𠀀", strings.Repeat("a", 256)} {
		if _, err := normalizeServiceName(name); err == nil {
			t.Errorf("%q was accepted", name)
		}
	}
}

func FuzzNormalizeIsIdempotent(f *testing.F) {
	f.Add([]byte(`{"address":"[fe80::1%Eth0]:1","load":3,"routes":["A/b"],"metadata":{"k":"v"}}`))
	f.Add([]byte(`{"address":"Host.:01","protocol":"HTTP"}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		inst, err := decodeInstance("s", data)
		if err != nil {
			return
		}
		if again, err := inst.normalize(); err != nil || !equalIgnoringLoad(inst, again) {
			t.Errorf("%+v became %+v, %v", inst, again, err)
		}
	})
}

func TestValidatorsAgreeWithInstanceValidate(t *testing.T) {
	for _, text := range []string{"", "orders", " HTTP ", "dubbo", "/a", "shop.test/a?b", "a b"} {
		for _, tc := range []struct {
			actual error
			inst   Instance
		}{
			{ValidateServiceName(text), Instance{Service: text, Address: "h:1"}},
			{ValidateRoute(text), Instance{Service: "s", Address: "h:1", Routes: []string{text}}},
			{ValidateProtocol(text), Instance{Service: "s", Address: "h:1", Protocol: text}},
		} {
			testutil.AssertEqual(t, "error for "+text, fmt.Sprint(tc.actual), fmt.Sprint(tc.inst.Validate()))
		}
	}
}
