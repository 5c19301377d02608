package cli

import (
	"context"
	"encoding/json"
	"io"
	"maps"
	"strings"
	"testing"

	"github.com/usherlb/usher/internal/cli/exit"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestConfigCommands(t *testing.T) {
	t.Parallel()
	servers := zootest.Start(t)
	load := func(text string) []string { return []string{"import", "shop", writeTempFile(t, text), "--prune"} }
	for _, step := range []struct {
		args     []string
		code     int
		expected string // all of standard output, or part of the error
	}{
		{[]string{"ls"}, exit.OK, ""},
		{[]string{"export", "shop"}, exit.Failure, "no application"},
		{[]string{"set", "shop", "a=1", "b=x=\x1b"}, exit.OK, ""},
		{[]string{"get", "shop", "b"}, exit.OK, "x=\\x1b\n"},
		{[]string{"get", "shop", "b", "--raw"}, exit.OK, "x=\x1b"},
		{[]string{"get", "shop", "c"}, exit.Failure, "no key"},
		{[]string{"set", "shop", "a", "2"}, exit.Failure, "KEY=VALUE"},
		{[]string{"set", "shop", "a=2", "x/y=1"}, exit.Failure, "slash"},
		{[]string{"set", "shop", "a=3", "--if", "a=2"}, exit.Failure, "nothing was changed"},
		{[]string{"set", "shop", "c=3", "--if", "a=1", "--delete", "b"}, exit.OK, ""},
		{[]string{"ls"}, exit.OK, "shop\n"},
		{[]string{"ls", "shop"}, exit.OK, "a\nc\n"},
		{load(`{"j": "\"a\/b\ud83d\ude00"}`), exit.OK, ""},
		{[]string{"get", "shop", "j"}, exit.OK, "\"a/b😀\n"},
		{load("\ufeffv: 1.10\r\nid: 007  \r\n"), exit.OK, ""},
		{load(""), exit.Failure, "empty"},
		{load("a: 1\na: 2"), exit.Failure, ":2: "},
		{load("a: #fff"), exit.Failure, "no value"},
		{load("a: !x y"), exit.Failure, "quotes"},
		{load("a:\u00a01\nb: 2"), exit.Failure, ":1: a no-break space"},
		{load("a"), exit.Failure, "key: value"},
		{[]string{"export", "shop"}, exit.OK, "id: \"007\"\nv: \"1.10\"\n"},
	} {
		code, stdout, stderr := runUsher(t, append([]string{"config", "--zk", servers}, step.args...)...)
		if code != step.code || code == exit.OK && stdout != step.expected || code != exit.OK && !strings.Contains(stderr, step.expected) {
			t.Fatalf("config %q = %d, %q, %q; expected %d, %q", step.args, code, stdout, stderr, step.code, step.expected)
		}
	}
}

func TestConfigExportImportAndWatch(t *testing.T) {
	t.Parallel()
	servers := zootest.Start(t)
	expected := map[string]string{"null": "~", "<<": "", "a: b": "\n\t x\r\n", "long": strings.Repeat("é  😀 ", 90), "#": "\x00\u0085\u2028"}
	if err := newAppConfig(connectRegistry(t, servers).Zoo(), "from").Set(t.Context(), expected); err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithTimeout(t.Context(), testutil.Timeout)
	r, w := io.Pipe()
	exitCodes := make(chan int, 1)
	go func() {
		exitCodes <- Run(ctx, []string{"config", "watch", "to", "--zk", servers}, w, io.Discard)
		w.Close()
	}()
	states := json.NewDecoder(r)
	assertValues := func(expected map[string]string) {
		var actual map[string]string
		if err := states.Decode(&actual); err != nil || !maps.Equal(actual, expected) {
			t.Errorf("watch printed %q, %v; expected %q", actual, err, expected)
		}
	}
	assertValues(nil)
	_, exported, _ := runUsher(t, "config", "export", "from", "--zk", servers)
	if code, _, stderr := runUsher(t, "config", "import", "to", writeTempFile(t, exported), "--zk", servers); code != exit.OK {
		t.Errorf("import of %q: %s", exported, stderr)
	}
	assertValues(expected)
	stop()
	r.Close()
	if code := <-exitCodes; code != exit.OK {
		t.Errorf("watch exited with %d", code)
	}
}
