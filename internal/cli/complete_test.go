package cli

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestCompletion(t *testing.T) {
	t.Parallel()
	servers := startRegistry(t, map[string]string{
		"orders/a": `{"address":"127.0.0.1:1"}`, "orders/b": `{"address":"127.0.0.1:2"}`, "web/a": `{"address":"127.0.0.1:3"}`,
	})
	for line, expected := range map[string]string{
		"ls ": "orders web", "set o": "orders", "set orders ": "", "drain orders 127.0.0.1:1 ": "127.0.0.1:2",
		"undrain orders ": "", "set orders --policy r": "least-loaded round-robin random least-connections hash",
	} {
		words := strings.Split(line, " ")
		waitForCondition(t, func() (bool, string) { // completionTimeout can expire on a busy machine.
			_, stdout, _ := runUsher(t, slices.Concat([]string{"__complete", words[0], "--zk", servers}, words[1:])...)
			return removeWhitespace(stdout) == removeWhitespace(expected+":4"), fmt.Sprintf("%q completes to %q, expected %q", line, stdout, expected)
		})
	}
}
