package cli

import (
	"slices"
	"strings"
	"testing"

	"github.com/usherlb/usher/internal/cli/exit"
	"github.com/usherlb/usher/zoo"
)

func TestSettingsCommands(t *testing.T) {
	t.Parallel()
	servers := startRegistry(t, map[string]string{
		"orders/a": `{"address":"localhost:1"}`,
		"orders/b": `{"address":"localhost:2","metadata":{"version":"v2"}}`,
	})
	const split = `"split":[{"match":{"version":"v2"},"percent":10}]`
	for _, step := range []struct {
		line, stdout, stderr string
		code                 int
	}{
		{line: "set orders --json", stdout: `{}`},
		{line: "drain orders LOCALHOST:1 --json", stdout: `{"drained":["localhost:1"]}`},
		{line: "drain orders localhost:1 localhost:9 --force", stderr: "localhost:9 is not a registered instance",
			stdout: "service orders policy least-loaded drained localhost:1 drained localhost:9 (not registered)"},
		{line: "set orders --weight localhost:2=0 --json", stderr: "every instance",
			stdout: `{"drained":["localhost:1","localhost:9"],"weights":{"localhost:2":0}}`},
		{line: "ls orders", stdout: `SERVICE ADDRESS PROTOCOL LOAD CONNECTIONS WEIGHT ROUTES METADATA
			orders localhost:1 grpc - - 100 drained - -
			orders localhost:2 grpc - - 0 (own 100) - version=v2`},
		{line: "ls orders --json", stdout: `[{"address":"localhost:1","protocol":"grpc","weight":100},
			{"address":"localhost:2","protocol":"grpc","weight":100,"metadata":{"version":"v2"}}]`},
		{line: "undrain orders Localhost:1 localhost:9 localhost:8 --json", stderr: "localhost:8 is not a drained", stdout: `{"weights":{"localhost:2":0}}`},
		{line: "set orders --weight localhost:2=Default --hash-header X-User --json", stdout: `{"policy":"hash","hashHeader":"x-user"}`},
		{line: "set orders --policy HASH --split version=v2:10%", stdout: "service orders policy hash of header x-user split version=v2:10%"},
		{line: "set orders --hash-cookie Id --json", stdout: `{"policy":"hash","hashCookie":"Id",` + split + `}`},
		{line: "set orders --hash-load-factor 1.25", stdout: "service orders policy hash of cookie Id, load factor 1.25 split version=v2:10%"},
		{line: "set orders --hash-load-factor 0.5", code: exit.Failure, stderr: "between 1 and 100"},
		{line: "set orders --policy random --hash-load-factor 2", code: exit.Failure, stderr: "needs the hash policy"},
		{line: "set orders --policy random --json", stdout: `{"policy":"random",` + split + `}`},

		{line: "drain ordrs localhost:1", code: exit.Failure, stderr: "it has orders"},
		{line: "set ordrs --reset", code: exit.Failure, stderr: `no service "ordrs"`},
		{line: "drain orders", code: exit.Usage, stderr: "--help"},
		{line: "drain orders localhost", code: exit.Failure, stderr: "host:port"},
		{line: "set orders --policy fastest", code: exit.Failure, stderr: "round-robin"},
		{line: "set orders --policy=", code: exit.Failure, stderr: "--policy is empty"},
		{line: "set orders --reset --policy hash", code: exit.Failure, stderr: "header or a cookie"},
		{line: "set orders --policy random --hash-header a", code: exit.Failure, stderr: "--policy hash"},
		{line: "set orders --hash-cookie a --hash-header a", code: exit.Usage, stderr: "hash-cookie"},
		{line: "set orders --weight 5", code: exit.Failure, stderr: "ADDRESS=N"},
		{line: "set orders --weight localhost:1=-1", code: exit.Failure, stderr: "weight -1"},
		{line: "set orders --split version=v2", code: exit.Failure, stderr: "PERCENT"},
		{line: "set orders --split version=v2:NaN", code: exit.Failure, stderr: "between 0 and 100"},
		{line: "set orders --split v=1:60 --split v=2:60", code: exit.Failure, stderr: "120%"},
		{line: "set orders --split none --split v=2:60", code: exit.Failure, stderr: "--split none"},
		{line: "set orders --json", stdout: `{"policy":"random",` + split + `}`},

		{line: "set orders --split version=v3,zone=a:0.5", stderr: "no instance of orders has version=v3,zone=a",
			stdout: "service orders policy random split version=v3,zone=a:0.5%"},
		{line: "set orders --split None --json", stdout: `{"policy":"random"}`},
		{line: "drain orders localhost:1 --json", stdout: `{"drained":["localhost:1"],"policy":"random"}`},
		{line: "set orders --reset --weight localhost:1=5 --json", stderr: "no longer drained: localhost:1", stdout: `{"weights":{"localhost:1":5}}`},
	} {
		code, stdout, stderr := runUsher(t, append(strings.Fields(step.line), "--zk", servers)...)
		if code != step.code || removeWhitespace(stdout) != removeWhitespace(step.stdout) ||
			!strings.Contains(stderr, step.stderr) || step.stderr == "" && stderr != "" {
			t.Errorf("usher %s = %d\n%s\nstderr: %s\nexpected %+v", step.line, code, stdout, stderr, step)
		}
	}
}

func TestResetRepairsUnreadableSettings(t *testing.T) {
	t.Parallel()
	servers := startRegistry(t, map[string]string{"orders/a": `{"address":"localhost:1"}`})
	if _, err := connectRegistry(t, servers).Zoo().Set(t.Context(), "/servers/orders", []byte("\x1b[2J"), zoo.AnyVersion); err != nil {
		t.Fatal(err)
	}
	run := func(args ...string) (int, string, string) {
		return runUsher(t, slices.Concat(args, []string{"--zk", servers})...)
	}
	for _, args := range [][]string{{"set", "orders"}, {"drain", "orders", "localhost:1"}} {
		if code, _, stderr := run(args...); code != exit.Failure || !strings.Contains(stderr, "usher set orders --reset") || strings.Contains(stderr, "\x1b") {
			t.Errorf("usher %q = %d, %q", args, code, stderr)
		}
	}
	if code, stdout, stderr := run("ls"); code != exit.OK || !strings.Contains(stdout, "localhost:1") || !strings.Contains(stderr, "settings are bad") {
		t.Errorf("ls = %d, %q, %q", code, stdout, stderr)
	}
	for _, args := range [][]string{{"set", "orders", "--reset"}, {"set", "orders"}} {
		if code, _, stderr := run(args...); code != exit.OK || stderr != "" {
			t.Errorf("usher %q = %d, %q", args, code, stderr)
		}
	}
}

func TestSettingsCommandsWarnOfRoutesWithoutInstances(t *testing.T) {
	t.Parallel()
	servers := startRegistry(t, map[string]string{
		"shop/a": `{"address":"localhost:1","routes":["/cart"]}`,
		"shop/b": `{"address":"localhost:2","routes":["/cart/","Shop.test/reports"],"metadata":{"version":"v2"}}`,
	})
	zk := " --zk " + servers
	const warning = "route shop.test/reports/ has no instance left"
	expectOutput(t, exit.OK, warning, "drain shop localhost:2"+zk)
	expectOutput(t, exit.OK, warning, "set shop --reset --weight localhost:2=0"+zk)
	expectOutput(t, exit.CheckFailed, warning, "status --no-dial --admin "+reserveClosedAddress(t)+zk)
	_, _, adminAddress := startGateway(t, "--zk", servers, "--config", writeConfig(t, "routes: [{prefix: /canary/, service: shop, metadata: {version: v2}}]"))
	expectOutput(t, exit.OK, "route /canary/ has no instance left", "set shop --reset --weight localhost:2=0 --admin "+adminAddress+zk)
}
