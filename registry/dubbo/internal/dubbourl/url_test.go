package dubbourl

import (
	"reflect"
	"testing"
	"time"

	"github.com/usherlb/usher/internal/testutil"
)

func TestEscapeMatchesJava(t *testing.T) {
	if actual, expected := Escape("a.-_* +~$é"), "a.-_*+%2B%7E%24%C3%A9"; actual != expected {
		t.Errorf("got %s, expected %s", actual, expected)
	}
}

func TestProviderCallFields(t *testing.T) {
	p, err := DecodeProvider(Escape("tri://127.0.0.1:1/ctx/a.B?group=g&token=s&timestamp=1700000000"))
	testutil.RequireNoError(t, err)
	inst := p.ToInstance("a.B", nil)
	if inst.Path != "ctx/a.B" || inst.Started.Unix() != 1700000000 || inst.WarmUp != 10*time.Minute ||
		!reflect.DeepEqual(inst.Headers, map[string]string{"tri-service-group": "g", "token": "s"}) {
		t.Errorf("got %+v", inst)
	}
}
