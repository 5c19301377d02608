package gatewayconfig

import (
	"regexp"
	"testing"

	"github.com/usherlb/usher/internal/cli/yamldoc"
)

func FuzzDecodeYAML(f *testing.F) {
	f.Add("services:\n  z: &z {protocol: http}\n  a: {<<: [*z], tls: }\nroutes: [{service: a}]\n---\n")
	f.Add("services: &s {<<: *s}")
	located := regexp.MustCompile(`^name:[1-9]\d*: .`)
	f.Fuzz(func(t *testing.T, text string) {
		doc, err := yamldoc.Decode("name", []byte(text), new(File))
		if err == nil {
			doc.FindLine([]string{"services", "a", "backends", "0"})
		} else if !located.MatchString(err.Error()) {
			t.Errorf("%q has no line", err)
		}
	})
}
