//go:build unix

package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"

	"github.com/usherlb/usher/examples/greeter"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestSIGHUPReloadsTheFile(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	path := filepath.Join(t.TempDir(), "gateway.yaml")
	writeConfig := func(backend, extraConfig string) {
		text := "routes:\n  - service: static\nservices:\n  static:\n    backends: [" + backend + "]\n" + extraConfig
		testutil.RequireNoError(t, os.WriteFile(path, []byte(text), 0o600))
	}
	first, second := startPlainBackend(t, nil), startPlainBackend(t, nil)
	writeConfig(first, "")
	gw := startGateway(t, zootest.Start(t), "--config", path)
	client, socket := greeter.NewGreeterClient(gw.dial()), ""
	requireServedBy := func(backend string) {
		t.Helper()
		var p peer.Peer
		reply, err := client.SayHello(t.Context(), &greeter.SayHelloRequest{}, grpc.Peer(&p))
		if reply.GetServer() != backend {
			t.Fatalf("served by %q (%v), expected %s", reply.GetServer(), err, backend)
		}
		if socket != "" && socket != p.LocalAddr.String() {
			t.Error("the client's connection was dropped")
		}
		socket = p.LocalAddr.String()
	}
	requireServedBy(first)

	for extraConfig, expectedError := range map[string]string{
		"    scheme: http\n":       `:6: unknown key`,
		"limits:\n  streams: 10\n": `:7: limits.streams: changes only with a restart`,
		"state_dir: elsewhere\n":   `:6: state_dir: changes only with a restart`,
	} {
		writeConfig(second, extraConfig)
		gw.sendSignal(syscall.SIGHUP)
		gw.waitForOutput(`the old one stays.*gateway\.yaml` + expectedError)
		requireServedBy(first)
	}

	writeConfig(second, "listen: 127.0.0.1:1 # The flag overrides it.\n")
	gw.sendSignal(syscall.SIGHUP)
	gw.waitForOutput("configuration reloaded")
	requireServedBy(second)
}

func TestSIGHUPWithoutAFileIsIgnored(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	gw := startGateway(t, zootest.Start(t))
	gw.sendSignal(syscall.SIGHUP)
	gw.waitForOutput("no file to reload")
	gw.sendSignal(syscall.SIGTERM)
	gw.waitForCleanExit()
}

func TestSIGHUPReopensTheAccessLog(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	path := filepath.Join(t.TempDir(), "access.log")
	gw := startGateway(t, zootest.Start(t), "--access-log", path)
	client := greeter.NewGreeterClient(gw.dial())
	callAndWaitForLogEntry := func() {
		_, _ = client.SayHello(t.Context(), &greeter.SayHelloRequest{}) // The call has no route, but is still logged.
		testutil.WaitUntil(t, "the call is logged", func() bool {
			line, _ := os.ReadFile(path)
			return json.Valid(line)
		})
	}
	callAndWaitForLogEntry()
	testutil.RequireNoError(t, os.Rename(path, path+".1"))
	gw.sendSignal(syscall.SIGHUP)
	gw.waitForOutput("access log reopened")
	callAndWaitForLogEntry()
}

func TestSIGHUPRefusesTruncatedFile(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	const complete = "routes:\n  - service: static\n    prefix: /app/\nservices:\n  static:\n    backends:\n      - 127.0.0.1:1234\n"
	path := filepath.Join(t.TempDir(), "gateway.yaml")
	testutil.RequireNoError(t, os.WriteFile(path, []byte(complete), 0o600))
	gw := startGateway(t, zootest.Start(t), "--config", path)
	reloadFile := func(text string) (isAccepted bool) {
		previous := len(gw.getOutput())
		testutil.RequireNoError(t, os.WriteFile(path, []byte(text), 0o600))
		gw.sendSignal(syscall.SIGHUP)
		testutil.WaitUntil(t, "the reload is logged", func() bool { return strings.Contains(gw.getOutput()[previous:], "configuration ") })
		return strings.Contains(gw.getOutput()[previous:], "configuration reloaded")
	}
	routes, _, _ := strings.Cut(complete, "services:")
	for _, text := range []string{"", "\n# A comment.\n---\n", complete[:len(complete)-2], routes, routes + "services:\n"} {
		isReloaded := reloadFile(text)
		if isReloaded {
			t.Errorf("reloaded %q", text)
			reloadFile(complete)
		}
	}
	for _, text := range []string{complete + "      - 127.0.0.1:1235\n", complete, strings.TrimSpace(complete), routes + "...\n", "{}"} {
		isReloaded := reloadFile(text)
		if !isReloaded {
			t.Errorf("refused %q", text)
		}
	}
}
