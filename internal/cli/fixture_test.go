package cli

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/usherlb/usher/internal/cli/demo"
	"github.com/usherlb/usher/internal/cli/exit"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

const loopbackAnyPort = demo.LoopbackAnyPort

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// runUsher runs a command that is expected to exit.
func runUsher(t *testing.T, args ...string) (code int, stdout, stderr string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testutil.Timeout)
	defer cancel()
	var out, errOut strings.Builder
	code = Run(ctx, args, &out, &errOut)
	return code, out.String(), errOut.String()
}

// startCommand runs a command until stop is called or the test ends, and expects a clean exit.
func startCommand(t *testing.T, args ...string) (stop func()) {
	return startWithWriter(t, t.Output(), args)
}

// commandOutput records the output of a running command.
type commandOutput struct {
	testutil.LogRecorder
	t *testing.T
}

func startWithOutput(t *testing.T, args ...string) *commandOutput {
	out := &commandOutput{t: t}
	startWithWriter(t, out, args)
	return out
}

// waitForMatch waits for output that matches pattern, and returns the pattern's last group.
func (o *commandOutput) waitForMatch(pattern string) string {
	o.t.Helper()
	re := regexp.MustCompile(pattern)
	var match []string
	waitForCondition(o.t, func() (bool, string) {
		text := o.String()
		match = re.FindStringSubmatch(text)
		return match != nil, "no " + pattern + " in:\n" + text
	})
	return match[len(match)-1]
}

// waitForCondition polls check until ok is true. On a timeout, the failure includes the last actual.
func waitForCondition(t *testing.T, check func() (ok bool, actual string)) {
	t.Helper()
	testutil.WaitUntilNoError(t, func() error {
		if ok, actual := check(); !ok {
			return errors.New(actual)
		}
		return nil
	})
}

func startWithWriter(t *testing.T, out io.Writer, args []string) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if code := Run(ctx, args, out, out); code != exit.OK {
			t.Errorf("usher %q exited with %d", args, code)
		}
	}()
	stop = func() { cancel(); <-done }
	t.Cleanup(stop)
	return stop
}

func connectRegistry(t *testing.T, servers string) *registry.Client {
	t.Helper()
	reg, err := registry.Connect(t.Context(), servers,
		registry.WithLogger(slog.New(slog.DiscardHandler)), registry.WithStateDir(""))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { reg.Close() })
	return reg
}

// newListener returns a loopback listener that lasts as long as the test.
func newListener(t *testing.T) net.Listener {
	t.Helper()
	lis, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { lis.Close() })
	return lis
}

func writeTempFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// expectRun runs a command, and checks its exit code, that its output contains expected, and that it omits the test password.
func expectRun(t *testing.T, expectedCode int, expected string, args ...string) (stdout string) {
	t.Helper()
	code, stdout, stderr := runUsher(t, args...)
	if all := stdout + stderr; code != expectedCode || !strings.Contains(all, expected) || strings.Contains(all, "hunter2") {
		t.Errorf("usher %q = %d, %q; expected %d with %q and no secret", args, code, all, expectedCode, expected)
	}
	return stdout
}

// reserveClosedAddress returns a loopback address that refuses connections. It is
// the local address of a connection, so that no other test is given its port.
func reserveClosedAddress(t *testing.T) string {
	conn := testutil.Must(net.Dial("tcp", newListener(t).Addr().String()))
	t.Cleanup(func() { conn.Close() })
	return conn.LocalAddr().String()
}

var directTransport = &http.Transport{DisableKeepAlives: true}

// httpGet returns the status and body of a page.
func httpGet(target string) (int, string) {
	resp := testutil.Must((&http.Client{Transport: directTransport}).Get(target))
	defer resp.Body.Close()
	return resp.StatusCode, string(testutil.Must(io.ReadAll(resp.Body)))
}

// startGateway runs usher gateway on free ports, and waits until it is ready.
func startGateway(t *testing.T, flags ...string) (out *commandOutput, address, adminAddress string) {
	t.Helper()
	out = startWithOutput(t, append([]string{"gateway", "--listen", loopbackAnyPort, "--admin", loopbackAnyPort, "--state-dir", t.TempDir()}, flags...)...)
	address, adminAddress = out.waitForMatch(`listen=(\S+) `), out.waitForMatch(`admin=(\S+) `)
	waitForCondition(t, func() (bool, string) {
		status, body := httpGet("http://" + adminAddress + "/readyz")
		return status == http.StatusOK, body
	})
	return out, address, adminAddress
}

func startHTTPBackend(t *testing.T, handler http.HandlerFunc) string {
	backend := httptest.NewServer(handler)
	t.Cleanup(backend.Close)
	return backend.Listener.Addr().String()
}

func formatHTTPInstance(address, route string) string {
	return `{"address":"` + address + `","protocol":"http","routes":["` + route + `"]}`
}

// expectOutput runs a command line, and checks its exit code and that its output contains expected.
func expectOutput(t *testing.T, expectedCode int, expected, line string) {
	t.Helper()
	code, stdout, stderr := runUsher(t, strings.Fields(line)...)
	if code != expectedCode || !strings.Contains(stdout+stderr, expected) {
		t.Fatalf("usher %s = %d\n%s%sexpected %d with %q", line, code, stdout, stderr, expectedCode, expected)
	}
}

// waitForOutput repeats a command line until its output matches pattern, and returns the submatches.
func waitForOutput(t *testing.T, pattern, line string) (match []string) {
	t.Helper()
	waitForCondition(t, func() (bool, string) {
		code, stdout, stderr := runUsher(t, strings.Fields(line)...)
		if code == exit.Usage {
			t.Fatal(stderr)
		}
		match = regexp.MustCompile(pattern).FindStringSubmatch(stdout + stderr)
		return match != nil, stdout + stderr
	})
	return match
}

// startRegistry returns the connect string of a tree that holds these documents, by path under /servers.
func startRegistry(t *testing.T, documents map[string]string) string {
	t.Helper()
	servers := zootest.Start(t)
	client := connectRegistry(t, servers).Zoo()
	for path, doc := range documents {
		if _, err := client.Create(t.Context(), "/servers/"+path, []byte(doc), zoo.Ephemeral, zoo.WithParents()); err != nil {
			t.Fatal(err)
		}
	}
	return servers
}

func removeWhitespace(s string) string { return strings.Join(strings.Fields(s), "") }
