package cli

import (
	"net/url"
	"strings"
	"testing"

	"github.com/usherlb/usher/internal/cli/exit"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestRegisterAndLsInOtherLayouts(t *testing.T) {
	t.Parallel()
	for layout, flags := range map[string][]string{
		"dubbo":   {"--application", "greeter", "--group", "blue", "--version", "1.0.0"},
		"curator": {"--spring", "--metadata", "group=blue"},
	} {
		t.Run(layout, func(t *testing.T) {
			t.Parallel()
			servers, address := zootest.Start(t), newListener(t).Addr().String()
			layoutFlags := []string{"--zk", servers, "--layout", layout, "--root", "/estate"}
			startCommand(t, append(append([]string{"register", "com.example.Greeter", address, "--check", "tcp", "--weight", "7"}, layoutFlags...), flags...)...)
			waitForCondition(t, func() (bool, string) {
				_, stdout, stderr := runUsher(t, append([]string{"ls"}, layoutFlags...)...)
				return strings.Contains(removeWhitespace(stdout), "com.example.Greeter"+address+"grpc--7-") && strings.Contains(stdout, "group=blue"), stdout + stderr
			})
			for _, otherFlags := range [][]string{nil, {"--layout", layout}} {
				if _, stdout, _ := runUsher(t, append([]string{"ls", "com.example.Greeter", "--json", "--zk", servers}, otherFlags...)...); removeWhitespace(stdout) != "[]" {
					t.Errorf("ls %q = %s, expected nothing", otherFlags, stdout)
				}
			}
		})
	}
}

func TestLsListsEveryDubboProviderWithoutItsToken(t *testing.T) {
	t.Parallel()
	servers := zootest.Start(t)
	client := connectRegistry(t, servers).Zoo()
	for _, provider := range []string{
		"tri://127.0.0.1:1/a.B?group=blue&token=hush&weight=40&timestamp=4102444800000",
		"tri://127.0.0.1:1/a.B?version=2",
		"dubbo://127.0.0.1:2/a.B",
		"tri://127.0.0.1:port/a.B?token=hush",
	} {
		if _, err := client.Create(t.Context(), "/dubbo/a.B/providers/"+url.QueryEscape(provider), nil, zoo.Ephemeral, zoo.WithParents()); err != nil {
			t.Fatal(err)
		}
	}
	const expected = `[{"address":"127.0.0.1:1","protocol":"grpc","weight":100,"metadata":{"version":"2"}},
		{"address":"127.0.0.1:1","protocol":"grpc","weight":40,"metadata":{"group":"blue"}},
		{"address":"127.0.0.1:2","protocol":"dubbo","weight":100}]`
	code, stdout, stderr := runUsher(t, "ls", "a.B", "--json", "--layout", "Dubbo", "--zk", servers)
	if code != exit.OK || removeWhitespace(stdout) != removeWhitespace(expected) || !strings.Contains(stderr, "port") || strings.Contains(stderr, "hush") {
		t.Errorf("ls = %d\n%s\nstderr: %s", code, stdout, stderr)
	}
}
