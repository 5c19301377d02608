package cli

import (
	"strings"
	"sync"
	"testing"

	"github.com/usherlb/usher/internal/cli/exit"
	"github.com/usherlb/usher/internal/testutil"
)

func TestInvalidArgumentsAreReported(t *testing.T) {
	t.Parallel()
	usedAddress := newListener(t).Addr().String()
	register := func(args ...string) []string { return append([]string{"register", "--zk", usedAddress}, args...) }
	for _, tt := range []struct {
		args     []string
		code     int
		expected string
	}{
		{[]string{"gatewy"}, exit.Usage, "gateway"},
		{[]string{"ls", "--zk", usedAddress, "--jsno"}, exit.Usage, "--jsno"},
		{register("orders"), exit.Usage, "usher register --help"},
		{register("orders", "127.0.0.1"), exit.Failure, "127.0.0.1"},
		{register("a/b", usedAddress), exit.Failure, "a/b"},
		{register("orders", usedAddress, "--protocol", "smtp"), exit.Failure, "smtp"},
		{register("orders", usedAddress, "--weight", "-1"), exit.Failure, "weight"},
		{register("orders", usedAddress, "--check", "ping"), exit.Failure, "grpc, http or tcp"},
		{register("orders", usedAddress, "--check", "tcp", "--check-path", "/up"), exit.Failure, "--check-path"},
		{register("orders", usedAddress, "--check-path", "up"), exit.Failure, "starts with /"},
		{register("orders", usedAddress, "--check-interval", "0"), exit.Failure, "above zero"},
		{register("orders", usedAddress, "--layout", "eureka"), exit.Failure, "dubbo, curator or kratos"},
		{register("orders", usedAddress, "--group", "blue"), exit.Failure, "--layout dubbo"},
		{register("orders", usedAddress, "--layout", "dubbo", "--spring"), exit.Failure, "--layout curator"},
		{register("orders", usedAddress, "--layout", "curator", "--route", "/a/"), exit.Failure, "--route"},
		{register("orders", usedAddress, "--layout", "dubbo", "--application", "a", "--group", "a&b"), exit.Failure, "a&b"},
		{register("orders", usedAddress, "--layout", "curator", "--weight", "5"), exit.Failure, "--spring"},
		{register("orders", usedAddress, "--layout", "dubbo", "--metadata", "version=1"), exit.Failure, "--metadata"},
		{[]string{"ls", "--zk", usedAddress, "--root", "/estate"}, exit.Failure, "--root needs --layout"},
		{[]string{"zk", "--listen", usedAddress, "--data-dir", t.TempDir()}, exit.Failure, "--listen"},
		{[]string{"gateway", "--zk", usedAddress, "--listen", "127.0.0.1:0", "--admin", usedAddress, "--state-dir", t.TempDir()}, exit.Failure, "--admin"},
		{[]string{"gateway", "--zk", usedAddress, "--listen", loopbackAnyPort, "--admin", loopbackAnyPort, "--metrics", usedAddress, "--state-dir", t.TempDir()}, exit.Failure, "--metrics"},
		{[]string{"gateway", "--zk", usedAddress, "--access-log", t.TempDir()}, exit.Failure, "--access-log"},
		{[]string{"gateway", "--zk", usedAddress, "--admin-token-file", writeTempFile(t, "\r\n")}, exit.Failure, "is empty"},
		{[]string{"top", "--admin", "9901"}, exit.Failure, "host:port"},
		{[]string{"top", "--admin", usedAddress, "--interval", "0"}, exit.Failure, "--interval"},
		{[]string{"routes", "--admin", usedAddress, "-H", "a:b"}, exit.Failure, "needs a URL"},
		{[]string{"zk", "--listen", "", "--data-dir", writeTempFile(t, "")}, exit.Usage, "empty"},
		{[]string{"demo", "--listen", usedAddress}, exit.Failure, "--listen"},
	} {
		if code, _, stderr := runUsher(t, tt.args...); code != tt.code || !strings.Contains(stderr, tt.expected) {
			t.Errorf("usher %q = %d, %q; expected %d with %q", tt.args, code, stderr, tt.code, tt.expected)
		}
	}
}

func TestUnresponsiveServerErrorHasAdvice(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	unresponsive := newListener(t).Addr().String()
	var commands sync.WaitGroup
	for line, advice := range map[string]string{
		"ls --json --zk @": "usher zk", "ls --watch --zk @": "usher zk", "set orders --zk @": "usher zk", "config ls --zk @": "usher zk",
		"register orders @ --zk @": "usher zk", "status --admin @ --zk @": "usher zk",
		"top --admin @": "usher gateway", "routes --admin @": "usher gateway",
	} {
		commands.Go(func() {
			code, stdout, stderr := runUsher(t, strings.Fields(strings.ReplaceAll(line, "@", unresponsive))...)
			if code != exit.Unreachable || !strings.Contains(stderr, unresponsive) || !strings.Contains(stderr, advice) ||
				stdout != "" && !strings.HasPrefix(line, "status") {
				t.Errorf("usher %s = %d, %q, %q; expected a failure that names %s and %s", line, code, stdout, stderr, unresponsive, advice)
			}
		})
	}
	commands.Wait()
}
