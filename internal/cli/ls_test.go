package cli

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/usherlb/usher/internal/cli/exit"
	"github.com/usherlb/usher/registry"
)

func TestLs(t *testing.T) {
	t.Parallel()
	servers := startRegistry(t, map[string]string{
		"orders/a":      `{"address":"127.0.0.1:1"}`,
		"orders/broken": `{"address":`,
		"web/a":         `{"address":"127.0.0.1:2","protocol":"h2c","load":3,"weight":0,"routes":["/app/"],"metadata":{"zone":"a"}}`,
	})
	const (
		orders = `[{"address":"127.0.0.1:1","protocol":"grpc","weight":100}]`
		web    = `[{"address":"127.0.0.1:2","protocol":"h2c","load":3,"weight":0,"routes":["/app/"],"metadata":{"zone":"a"}}]`
	)
	for _, tt := range []struct {
		args     []string
		expected string
		warns    bool
	}{
		{[]string{"orders", "--json"}, orders, true},
		{[]string{"absent", "--json"}, `[]`, false},
		{[]string{"--json"}, `{"orders":` + orders + `,"web":` + web + `}`, true},
		{nil, `SERVICE ADDRESS PROTOCOL LOAD CONNECTIONS WEIGHT ROUTES METADATA
			orders 127.0.0.1:1 grpc - - 100 - -
			web 127.0.0.1:2 h2c 3 - 0 /app/ zone=a`, true},
	} {
		code, stdout, stderr := runUsher(t, slices.Concat([]string{"--zk", servers, "ls"}, tt.args)...)
		if code != exit.OK || removeWhitespace(stdout) != removeWhitespace(tt.expected) || strings.Contains(stderr, "broken") != tt.warns {
			t.Errorf("ls %q = %d\n%s\nstderr: %s\nexpected %s", tt.args, code, stdout, stderr, tt.expected)
		}
	}
}

func TestLsEscapesControlCharacters(t *testing.T) {
	t.Parallel()
	const label = "é\x1b[2J\r\n\t\x7f\u009b\u202e\U000e0001"
	doc, err := json.Marshal(registry.Instance{Address: "127.0.0.1:1", Metadata: map[string]string{"note": label}})
	if err != nil {
		t.Fatal(err)
	}
	servers := startRegistry(t, map[string]string{"orders/a": string(doc), "orders/\u202eb": "\x1b[2J"})

	_, table, warnings := runUsher(t, "ls", "--zk", servers)
	if expected := `note=é\x1b[2J\r\n\t\x7f\u009b\u202e\U000e0001`; !strings.Contains(table, expected) {
		t.Errorf("table %q lacks %s", table, expected)
	}
	_, listing, _ := runUsher(t, "ls", "--zk", servers, "orders", "--json")
	var instances []registry.Instance
	if err := json.Unmarshal([]byte(listing), &instances); err != nil || len(instances) != 1 || instances[0].Metadata["note"] != label {
		t.Errorf("JSON %q does not decode to the label: %v", listing, err)
	}
	for _, text := range []string{table, warnings, listing} {
		if text == "" || strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
			t.Errorf("expected printable text, got %q", text)
		}
	}
}

func TestLsWatchPrintsChanges(t *testing.T) {
	t.Parallel()
	servers := startRegistry(t, map[string]string{"orders/a": `{"address":"127.0.0.1:1"}`})
	out := startWithOutput(t, "ls", "--watch", "--zk", servers)
	out.waitForMatch(`127.0.0.1:1 .* 100 `)
	expectRun(t, exit.OK, "", "drain", "orders", "127.0.0.1:1", "--zk", servers)
	out.waitForMatch(`100 drained`)
	if n := strings.Count(out.String(), "SERVICE"); n != 2 {
		t.Errorf("%d tables for two states:\n%s", n, out)
	}
}
