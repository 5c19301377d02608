package registry

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/usherlb/usher/internal/retention"
)

func TestSnapshotRetainsOnlyMassExpiry(t *testing.T) {
	view := func(service, addresses, left string) *View {
		v := &View{Service: service, Left: strings.Fields(left)}
		for address := range strings.FieldsSeq(addresses) {
			v.Instances = append(v.Instances, Instance{Address: address})
		}
		return v
	}
	for name, tt := range map[string]struct {
		live            []*View
		expected, later string
	}{
		"one expires":                       {[]*View{view("s", "a b", "")}, "s/a s/b", "s/a s/b"},
		"most expire":                       {[]*View{view("s", "b", "")}, "s/a s/b s/c", "s/b"},
		"the service is lost":               {nil, "s/a s/b s/c", ""},
		"all leave":                         {[]*View{view("s", "", "a b c")}, "", ""},
		"another service reuses an address": {[]*View{view("t", "a", "")}, "s/b s/c t/a", "t/a"},
	} {
		var guard expiryGuard
		start := time.Now()
		guard.mergeExpired([]*View{view("s", "a b c", "")}, start)
		for step, expected := range []string{tt.expected, tt.expected, tt.later, tt.later} {
			var saved []string
			for _, v := range guard.mergeExpired(tt.live, start.Add(time.Duration(step)*retention.Period/2)) {
				for _, inst := range v.Instances {
					saved = append(saved, v.Service+"/"+inst.Address)
				}
			}
			slices.Sort(saved)
			if actual := strings.Join(saved, " "); actual != expected {
				t.Errorf("%s, step %d: saved %q, expected %q", name, step, actual, expected)
			}
		}
	}
}
