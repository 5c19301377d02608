package dubbo

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/dubbo/internal/dubbourl"
)

// formatInstance gives an instance as "address protocol group/version weight tag".
func formatInstance(inst registry.Instance) string {
	labels := inst.Metadata
	return strings.TrimSpace(fmt.Sprintf("%s %s %s/%s %d %s", inst.Address, inst.Protocol, labels[dubbourl.KeyGroup], labels[dubbourl.KeyVersion], *inst.Weight, labels[dubbourl.KeyTag]))
}

func TestProviderURLs(t *testing.T) {
	for url, expected := range map[string]string{
		"dubbo://127.0.0.1:1/a.B?dubbo=2.5.3":                      "127.0.0.1:1 dubbo / 100",
		"dubbo://127.0.0.1:1/a.B2?interface=a.B&group=g&version=2": "127.0.0.1:1 dubbo g/2 100",
		"dubbo://127.0.0.1:1/a.B$C?group=x~y&version=1+2&by=5% 库存": "127.0.0.1:1 dubbo x~y/1+2 100",
		"tri://127.0.0.1:1/a.B?get.weight=3&weight=250":            "127.0.0.1:1 grpc / 250",
		"tri://127.0.0.1:1/a.B?weight=0&dynamic=false":             "127.0.0.1:1 grpc / 0",
		"grpc://127.0.0.1:1/a.B?weight=-4;dubbo.tag=t":             "127.0.0.1:1 grpc / 0 t",
		"tri://127.0.0.1:1/a.B?weight=7&default.weight=8":          "127.0.0.1:1 grpc / 7",
		"tri://user:secret@127.0.0.1:1/a.B?default.group=g":        "127.0.0.1:1 grpc g/ 100",
		"tri://[::1]:1/a.B":                                           "[::1]:1 grpc / 100",
		"tri://0:0:0:0:0:0:0:1:1/a.B":                                 "[::1]:1 grpc / 100",
		"tri://127.0.0.1:1/a.B?enabled=false":                         "hidden",
		"tri://127.0.0.1:1/a.B?disabled=TRUE":                         "hidden",
		"override://127.0.0.1:1/a.B?category=configurators&weight=10": "hidden",
		"consumer://127.0.0.1/a.B?category=consumers":                 "hidden",
		"empty://127.0.0.1/a.B":                                       "hidden",
		"tri://127.0.0.1:x/a.B":                                       "error",
		"tri://127.0.0.1:1/a.B?weight=heavy":                          "error",
		"127.0.0.1":                                                   "error",
	} {
		actual := "hidden"
		if p, err := dubbourl.DecodeProvider(dubbourl.Escape(url)); err != nil {
			actual = "error"
		} else if p != nil && !p.ToInstance("a.B", nil).Leaving {
			actual = formatInstance(p.ToInstance("a.B", nil))
		}
		if actual != expected {
			t.Errorf("%s: got %q, expected %q", url, actual, expected)
		}
	}
}

func TestMatch(t *testing.T) {
	for _, c := range []struct {
		group, version, hasGroup, hasVersion string
		expected                             bool
	}{
		{"", "", "", "", true}, {"", "", "g", "", false}, {"g", "", "", "", false}, {"", "1", "", "2", false},
		{"*", "*", "", "1", true}, {"f, g", "1,2", "g", "2", true}, {"g", "1", "*", "1", false}, {"g", "", "f,g", "", false},
	} {
		inst := registry.Instance{Metadata: map[string]string{dubbourl.KeyGroup: c.hasGroup, dubbourl.KeyVersion: c.hasVersion}}
		if Match(c.group, c.version)(&inst) != c.expected {
			t.Errorf("%+v does not hold", c)
		}
	}
}

func TestPublishedURLsRoundTrip(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	text := func(alphabet string) string {
		letters, word := []rune(alphabet), ""
		for range random.IntN(8) {
			word += string(letters[random.IntN(len(letters))])
		}
		return strings.TrimSpace(word)
	}
	const specialCharacters = `aZ0 +%~=?#$@"\<`
	for range 500 {
		l := Layout{Application: "x" + text("é库+%="), Group: text(specialCharacters), Version: text(specialCharacters), Tag: text(specialCharacters), WarmUp: time.Duration(random.IntN(1e6)) * time.Millisecond}
		expected := registry.Instance{
			Service: "a.B" + text("$_é"), Address: fmt.Sprint([]string{"127.0.0.1:", "[::1]:", "localhost:"}[random.IntN(3)], 1+random.IntN(65535)),
			Protocol: "grpc", Weight: new(random.IntN(500)), Started: time.UnixMilli(1e12 + random.Int64N(1e12)),
			Metadata: map[string]string{dubbourl.KeyGroup: l.Group, dubbourl.KeyVersion: l.Version, dubbourl.KeyTag: l.Tag},
		}
		nodeSet, err := l.Encode(expected)
		testutil.RequireNoError(t, err)
		if len(nodeSet.Nodes) != 2 {
			t.Fatalf("got nodes %q", nodeSet.Nodes)
		}
		for path, data := range nodeSet.Nodes {
			var p *dubbourl.Provider
			if data == nil {
				p, err = dubbourl.DecodeProvider(path[strings.LastIndexByte(path, '/')+1:])
			} else {
				instance, decodeErr := decodeServiceInstance(l.Application, data)
				testutil.RequireNoError(t, decodeErr)
				p, err = instance.newProvider(l.newExport(expected.Service, nil))
			}
			testutil.RequireNoError(t, err)
			actual := p.ToInstance(expected.Service, nil)
			if formatInstance(actual) != formatInstance(expected) || !actual.Started.Equal(expected.Started) || actual.WarmUp != l.WarmUp || actual.Path != "" || actual.Metadata[dubbourl.KeyApplication] != l.Application {
				t.Fatalf("%s: got %+v, expected %+v in %+v", path, actual, expected, l)
			}
		}
	}
}

func TestEncodeRejectsInvalidValues(t *testing.T) {
	for cause, l := range map[string]Layout{
		"group": {Group: "a&b"}, "version": {Version: "*"}, "tag": {Tag: "a;b"}, "application": {Application: "a,b"},
		"root": {Root: "/a//b"}, "ASCII": {Group: "é"}, "warm-up": {WarmUp: -time.Second}, "another name": {Root: "prod"},
	} {
		if _, err := l.Encode(registry.Instance{Service: "a.B", Address: "127.0.0.1:1"}); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%+v: got %v, expected an error about %s", l, err, cause)
		}
	}
}

func FuzzDecoders(f *testing.F) {
	f.Add([]byte(dubbourl.Escape("tri://[::1]:1/a.B?weight=3&group=g")))
	f.Add([]byte(formatInstanceJSON(1, `"dubbo.metadata.revision":"r","dubbo.endpoints":"[{\"port\":2,\"protocol\":\"tri\"}]"`)))
	f.Add([]byte(`{"services":{"k":{"name":"a.B","protocol":"tri","params":{}}}}`))
	f.Add(encodeMetadataReply("r"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if p, err := dubbourl.DecodeProvider(string(data)); err == nil && p != nil {
			if inst := p.ToInstance("a.B", nil); *inst.Weight < 0 || inst.WarmUp < 0 {
				t.Errorf("got %+v", inst)
			}
		}
		if instance, _ := decodeServiceInstance("app", data); instance != nil {
			_, _ = instance.newProvider(instance.newPlaceholderExport("a.B"))
			_, _ = instance.getMetadataAddress()
		}
		_, _ = decodeMetadata(data)
		_, _ = decodeMetadataReply(data)
	})
}

func TestLayoutIsComparable(t *testing.T) {
	parameters := map[string]string{"region": "a&b=c; é", "empty": ""}
	layout := Layout{Application: "front"}.WithParameters(parameters)
	testutil.AssertEqual(t, "parameters", layout.getParameters(), parameters)
	testutil.AssertEqual(t, "== with equal parameters", layout == layout.WithParameters(parameters), true)
	testutil.AssertEqual(t, "== with other parameters", layout == layout.WithParameters(nil), false)
	testutil.AssertEqual(t, "== without parameters", layout.WithParameters(nil) == Layout{Application: "front"}, true)
}
