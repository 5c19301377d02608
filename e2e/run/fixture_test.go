//go:build unix

package run

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	// Linked so that a change to the command line invalidates cached results.
	_ "github.com/usherlb/usher/internal/cli"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/zoo/zootest"
)

// pythonPath is the interpreter for which Debian installs grpcio.
const pythonPath = "/usr/bin/python3"

var usherPath string

func TestMain(m *testing.M) {
	flag.Parse()
	if testing.Short() { // Every test is skipped.
		os.Exit(m.Run())
	}
	directory := testutil.Must(os.MkdirTemp("", "usher-e2e-run"))
	usherPath = filepath.Join(directory, "usher")
	output, err := exec.Command("go", "build", "-buildvcs=false", "-o", usherPath, "github.com/usherlb/usher/cmd/usher").CombinedOutput()
	code := 1
	if err == nil {
		code = m.Run()
	} else {
		fmt.Fprintf(os.Stderr, "go build: %v\n%s", err, output)
	}
	os.RemoveAll(directory)
	os.Exit(code)
}

// fixture is a ZooKeeper for the service "app".
type fixture struct {
	t        *testing.T
	zk       string
	registry *registry.Client
}

func newFixture(t *testing.T, requiredProgram string) *fixture {
	t.Helper()
	testutil.SkipIfShort(t)
	zootest.Need(t, requiredProgram)
	t.Parallel()
	zk := zootest.Start(t)
	reg := testutil.Must(registry.Connect(t.Context(), zk, registry.WithStateDir("")))
	t.Cleanup(func() { reg.Close() })
	return &fixture{t: t, zk: zk, registry: reg}
}

// process is a running usher command, which is killed when the test ends.
type process struct {
	t      *testing.T
	cmd    *exec.Cmd
	exited chan struct{}
	output testutil.LogRecorder
}

func (f *fixture) startUsher(args ...string) *process {
	t := f.t
	t.Helper()
	p := &process{t: t, cmd: exec.Command(usherPath, args...), exited: make(chan struct{})}
	p.cmd.Env = []string{"HOME=" + t.TempDir(), "PATH=" + os.Getenv("PATH"), "USHER_ZK=" + f.zk}
	p.cmd.Stdout, p.cmd.Stderr = &p.output, &p.output
	testutil.RequireNoError(t, p.cmd.Start())
	go func() {
		defer close(p.exited)
		_ = p.cmd.Wait() // ProcessState has the outcome.
	}()
	t.Cleanup(func() {
		_ = p.cmd.Process.Kill() // It may have exited.
		<-p.exited
		if t.Failed() {
			t.Logf("%v printed:\n%s", p.cmd, p.output.String())
		}
	})
	return p
}

// startInstance starts "usher run" with args, and returns it with its address once it is registered.
func (f *fixture) startInstance(args ...string) (*process, string) {
	f.t.Helper()
	p := f.startUsher(slices.Concat([]string{"run", "app", "--listen", "127.0.0.1:0", "--route", "/"}, args)...)
	address := p.waitForOutput(`advertising.* address=(\S+) `)
	f.waitForInstance(address, func(registry.Instance) bool { return true })
	return p, address
}

// waitForView waits until the service's view satisfies condition.
func (f *fixture) waitForView(description string, condition func([]registry.Instance) bool) {
	f.t.Helper()
	watcher := testutil.Must(f.registry.Watch("app"))
	defer watcher.Close()
	testutil.WaitUntil(f.t, description, func() bool {
		view, err := watcher.Next(f.t.Context(), nil)
		return err == nil && condition(view.Instances)
	})
}

func (f *fixture) waitForInstance(address string, condition func(registry.Instance) bool) {
	f.t.Helper()
	f.waitForView("the znode of "+address+" is as expected", func(instances []registry.Instance) bool {
		return slices.ContainsFunc(instances, func(inst registry.Instance) bool { return inst.Address == address && condition(inst) })
	})
}

// waitForOutput waits for output that matches pattern, and returns its first submatch.
func (p *process) waitForOutput(pattern string) string {
	p.t.Helper()
	re := regexp.MustCompile(pattern)
	testutil.WaitUntil(p.t, "usher prints "+pattern, func() bool { return re.MatchString(p.output.String()) })
	return re.FindStringSubmatch(p.output.String())[1]
}

func (p *process) sendSignal(sig syscall.Signal) {
	p.t.Helper()
	testutil.RequireNoError(p.t, p.cmd.Process.Signal(sig))
}

// expectExitCode waits until usher has exited, and every process that shares its output has too.
func (p *process) expectExitCode(expected int) {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-testutil.NewContext(p.t, testutil.Timeout).Done():
		p.t.Fatalf("%v or its program is still running", p.cmd)
	}
	testutil.AssertEqual(p.t, "exit code", p.cmd.ProcessState.ExitCode(), expected)
}

// sendRequest sends a request with a body, and returns the response's body if its status is 2xx.
func sendRequest(ctx context.Context, client *http.Client, method, url string) (string, error) {
	response, err := client.Do(testutil.Must(http.NewRequestWithContext(ctx, method, url, strings.NewReader("body"))))
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode/100 != 2 {
		return "", fmt.Errorf("%s: %s", response.Status, body)
	}
	return string(body), err
}

var singleUseClient = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: testutil.Timeout}

// getProgramPID asks the HTTP server behind address for its process id.
func getProgramPID(t *testing.T, address string) int {
	t.Helper()
	body, err := sendRequest(t.Context(), singleUseClient, http.MethodPost, "http://"+address)
	testutil.RequireNoError(t, err)
	return testutil.Must(strconv.Atoi(body))
}
