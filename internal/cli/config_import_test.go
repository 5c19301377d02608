package cli

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/usherlb/usher/internal/cli/exit"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestConfigImportFormats(t *testing.T) {
	t.Parallel()
	servers := zootest.Start(t)
	config := newAppConfig(connectRegistry(t, servers).Zoo(), "shop")
	type values = map[string]string
	for _, c := range []struct {
		fileName, text string
		expected       values
		expectedError  string
	}{
		{"a.yaml", "db:\n  host: a\n  pool:\n    size: 010\nv: 1.10", values{"db.host": "a", "db.pool.size": "010", "v": "1.10"}, ""},
		{"a.json", `{"db":{"host":"a"},"none":{},"list":[]}`, values{"db.host": "a", "none": "{}", "list": "[]"}, ""},
		{"a.yaml", `l: [a<b, 1.10, 007, "2", True, {k: null}]`, values{"l": `["a<b",1.10,"007","2",true,{"k":null}]`}, ""},
		{"a.yaml", "base: &b {x: 1, y: 2}\nprod:\n  y: 3\n  <<: *b", values{"base.x": "1", "base.y": "2", "prod.x": "1", "prod.y": "3"}, ""},
		{"a.yaml", "a.b: 1\na:\n  b: 2", nil, `:3: "a.b" is given twice`},
		{"a.yaml", "a: {x: 1}\na: {y: 2}", nil, `:2: "a" is given twice`},
		{"a.yaml", "a:\n  b:", nil, `:2: "a.b" has no value`},
		{"a.yaml", "a: &a\n  b: *a", nil, "nested"},
		{"a.yaml", "a: &a [*a]", nil, "nested"},
		{"a.yaml", "a: &a\n  <<: *a", nil, "nested"},
		{"a.yaml", "a=1", nil, "key: value"},
		{".env", "\ufeff# note\r\n\r\nexport A = 1 # note\r\nB=x#y\r\nC=\r\nD= # note\r\nE=#fff\r\n", values{"A": "1", "B": "x#y", "C": "", "D": "", "E": "#fff"}, ""},
		{"prod.env", `A="a\n\"b\" \d # c" # note` + "\nB='$x\\n'\nC=$A: it's", values{"A": "a\n\"b\" \\d # c", "B": `$x\n`, "C": "$A: it's"}, ""},
		{".env.local", "KEY=\"one\r\n two \r\n\"\r\nB=1", values{"KEY": "one\n two \n", "B": "1"}, ""},
		{"settings", "# note\ndb.host=a: b", values{"db.host": "a: b"}, ""},
		{"settings", "url: http://a/?b=c", values{"url": "http://a/?b=c"}, ""},
		{"settings", "\xff\xfeA\x00=\x00\xe9\x00", values{"A": "é"}, ""},
		{".env", "A=1\nA=2", nil, `:2: "A" is given twice`},
		{".env", "A='1\n'\nB", nil, ":3: write KEY=VALUE"},
		{".env", "A=1\nB=\"x\nC=2", nil, ":2: the value of \"B\" has no closing quote"},
		{".env", `A="x" y`, nil, "after the closing quote"},
		{".env", "A=1\nB=\xe9", nil, ":2: the line is not UTF-8"},
		{".env", "# note\n", nil, "empty"},
	} {
		path := filepath.Join(t.TempDir(), c.fileName)
		if err := os.WriteFile(path, []byte(c.text), 0o600); err != nil {
			t.Fatal(err)
		}
		code, _, stderr := runUsher(t, "config", "import", "shop", path, "--prune", "--zk", servers)
		if (code == exit.OK) != (c.expectedError == "") || !strings.Contains(stderr, c.expectedError) {
			t.Errorf("import of %q = %d, %q; expected error %q", c.text, code, stderr, c.expectedError)
			continue
		}
		stored, err := config.Values(t.Context())
		if c.expected != nil && (err != nil || !maps.Equal(stored, c.expected)) {
			t.Errorf("import of %q stored %q, %v; expected %q", c.text, stored, err, c.expected)
		}
	}
}
