package cli

import (
	"strings"
	"testing"

	"github.com/usherlb/usher/internal/cli/exit"
)

func TestSetHedge(t *testing.T) {
	t.Parallel()
	servers := startRegistry(t, map[string]string{"orders/a": `{"address":"localhost:1"}`})
	for _, step := range []struct {
		flags, stdout, stderr string
		code                  int
	}{
		{flags: "--hedge /shop.Orders/List --hedge /shop.Orders/Get/ --json", stdout: `{"hedge":["/shop.Orders/Get","/shop.Orders/List"]}`},
		{flags: "--policy random", stdout: "service orders policy random hedge /shop.Orders/Get hedge /shop.Orders/List"},
		{flags: "--hedge /api --json", stdout: `{"policy":"random","hedge":["/api"]}`},
		{flags: "--hedge=", code: exit.Failure, stderr: "does not begin with a slash"},
		{flags: "--hedge /a,/b", code: exit.Failure, stderr: "not one path"},
		{flags: "--hedge none --hedge /a", code: exit.Failure, stderr: "--hedge none"},
		{flags: "--hedge None --json", stdout: `{"policy":"random"}`},
		{flags: "--reset --hedge / --json", stdout: `{"hedge":["/"]}`},
	} {
		code, stdout, stderr := runUsher(t, append([]string{"set", "orders", "--zk", servers}, strings.Fields(step.flags)...)...)
		if code != step.code || removeWhitespace(stdout) != removeWhitespace(step.stdout) || !strings.Contains(stderr, step.stderr) {
			t.Errorf("usher set %s = %d\n%s\nstderr: %s\nexpected %+v", step.flags, code, stdout, stderr, step)
		}
	}
}
