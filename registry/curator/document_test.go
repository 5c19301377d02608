package curator

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/usherlb/usher/registry"
)

func formatSpringDocument(ports, metadata string) string {
	return fmt.Sprintf(`{"address":"till.test",%s,"payload":{"@class":%q,"metadata":{%s}}}`, ports, springClass, metadata)
}

func formatSchemeDocument(part string) string {
	return `{"address":"till.test","port":80,"uriSpec":{"parts":[` + part + `]}}`
}

var samples = []struct{ name, data, protocol, expected string }{
	{"text payload", `{"address":"till.test","port":70,"sslPort":null,"payload":"row 3","uriSpec":null}`, "", "grpc till.test:70"},
	{"application payload", `{"address":"till.test","port":70,"payload":{"@class":"a.B","metadata":[1]},"new":1}`, "", "grpc till.test:70"},
	{"configured default", `{"address":"till.test","port":70}`, " H2C", "h2c till.test:70"},
	{"disabled", `{"address":"till.test","port":70,"enabled":false}`, "", "grpc till.test:70 leaving"},
	{"enabled", `{"address":"till.test","port":70,"enabled":true}`, "", "grpc till.test:70"},
	{"both ports", `{"address":"till.test","port":70,"sslPort":71}`, "", "grpc till.test:70"},
	{"only sslPort", `{"address":"till.test","port":null,"sslPort":71}`, "", "grpc till.test:71"},
	{"IPv6", `{"address":"::1","port":70}`, "", "grpc [::1]:70"},
	{"IPv6 in brackets", `{"address":"[::1]","port":70}`, "", "grpc [::1]:70"},
	{"literal scheme", formatSchemeDocument(`{"value":"HTTPS://"}`), "grpc", "http till.test:80"},
	{"unknown scheme", formatSchemeDocument(`{"value":"redis://"}`), "", "redis till.test:80"},
	{"variable scheme", formatSchemeDocument(`{"value":"scheme","variable":true}`), "", "grpc till.test:80"},
	{"Spring web", formatSpringDocument(`"port":80`, `"instance_status":"up"`), "", "http till.test:80"},
	{"Spring configured as gRPC", formatSpringDocument(`"port":80`, `"instance_status":" "`), "grpc", "grpc till.test:80"},
	{"Spring gRPC", formatSpringDocument(`"port":80`, `"gRPC_port":"70"`), "", "grpc till.test:70"},
	{"Spring's old key", formatSpringDocument(`"port":0`, `"gRPC.port":70`), "", "grpc till.test:70"},
	{"Spring gRPC off", formatSpringDocument(`"port":80`, `"gRPC_port":"-1"`), "", "http till.test:80"},
	{"Spring's web port", formatSpringDocument(`"port":80`, `"gRPC_port":"70"`), "http", "http till.test:80"},
	{"Spring has no web port", formatSpringDocument(`"port":70`, `"gRPC_port":"70"`), "http", "grpc till.test:70"},
	{"Spring out of service", formatSpringDocument(`"port":80`, `"instance_status":"OUT_OF_SERVICE"`), "", "http till.test:80 leaving"},
	{"bad gRPC port", formatSpringDocument(`"port":80`, `"gRPC_port":"x"`), "", `gRPC port "x" is not a number`},
	{"bad weight", formatSpringDocument(`"port":80`, `"usher.weight":"x"`), "", `usher.weight "x" is not a number`},
	{"no port", `{"address":"till.test"}`, "", "it has neither"},
	{"no address", `{"port":70}`, "", "address is missing"},
	{"empty", ``, "", "not a Curator instance"},
	{"Dubbo", `{"address":"till.test","port":70,"payload":{"@class":"` + dubboClass + `"}}`, "", "an instance of a Dubbo application"},
}

func TestDecode(t *testing.T) {
	for _, s := range samples {
		inst, err := Layout{Protocol: s.protocol}.decode([]byte(s.data))
		actual := inst.Protocol + " " + inst.Address
		if inst.Leaving {
			actual += " leaving"
		}
		if err == nil && actual != s.expected || err != nil && !strings.HasPrefix(err.Error(), s.expected) {
			t.Errorf("%s: got %q, %v; expected %q", s.name, actual, err, s.expected)
		}
	}
}

func TestLayoutIsValidated(t *testing.T) {
	for _, root := range []string{"", "services", " /services/ "} {
		if id, err := (Layout{Root: root}).ID(); id != "curator /services" || err != nil {
			t.Errorf("root %q: got %q, %v", root, id, err)
		}
	}
	inst := registry.Instance{Service: "s", Address: "till.test:70", Metadata: map[string]string{grpcPortKey: "1"}}
	for _, l := range []Layout{{Root: "/a/../b"}, {Protocol: "tcp"}, {Spring: true}} {
		if _, err := l.Encode(inst); err == nil {
			t.Errorf("%+v published %+v", l, inst)
		}
	}
}

// assertRoundTrip checks that a valid instance is decoded with every field that its layout stores.
func assertRoundTrip(t *testing.T, l Layout, expected registry.Instance) {
	t.Helper()
	data, err := l.encode(expected)
	if err != nil {
		t.Fatal(err)
	}
	actual, err := l.decode(data)
	same := actual.Address == expected.Address && actual.Protocol == expected.Protocol && !actual.Leaving
	if l.Spring {
		same = same && getWeight(actual) == getWeight(expected) && slices.Equal(actual.Routes, expected.Routes) && maps.Equal(actual.Metadata, expected.Metadata)
	}
	if err != nil || !same {
		t.Fatalf("%+v wrote %+v as %s, and read %+v, %v", l, expected, data, actual, err)
	}
}

func getWeight(inst registry.Instance) int {
	if inst.Weight == nil {
		return registry.DefaultWeight
	}
	return *inst.Weight
}

func TestRoundTrip(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	word := func() (s string) {
		for range random.IntN(5) {
			s += pick("a", "Z", " ", `"`, `\`, "\n", "<", "é", "界", "😀", "null", "{", "\x00")
		}
		return s
	}
	for range 2000 {
		inst := registry.Instance{
			Service: "s", Protocol: pick(protocols...), Weight: new(random.IntN(5) * 50), Metadata: map[string]string{},
			Address: net.JoinHostPort(pick("127.0.0.1", "::1", "fe80::1%eth0", "till.test"), fmt.Sprint(1+random.IntN(65535))),
		}
		for i := range random.IntN(4) {
			inst.Metadata[word()] = word()
			inst.Routes = append(inst.Routes, fmt.Sprint(pick("/", "shop.test/", "/a,b/%20"), i))
		}
		assertRoundTrip(t, Layout{Spring: random.IntN(2) == 0, Protocol: pick("", "grpc", "http", "h2c")}, inst)
	}
}

func FuzzDecode(f *testing.F) {
	for _, s := range samples {
		f.Add([]byte(s.data))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		inst, err := Layout{}.decode(data)
		inst.Service = "s"
		if err != nil || inst.Validate() != nil {
			return
		}
		inst.Address, _ = registry.CanonicalAddress(inst.Address)
		inst.Protocol = normalizeKeyword(inst.Protocol)
		if inst.Protocol != "" {
			assertRoundTrip(t, Layout{Spring: true}, inst)
		}
	})
}
