//go:build unix

package e2e

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"

	// Linked so that a change to the command line invalidates cached results.
	_ "github.com/usherlb/usher/internal/cli"
	"github.com/usherlb/usher/internal/testutil"
)

// binDir contains the binaries usher, server and client.
var binDir string

func TestMain(m *testing.M) {
	flag.Parse()
	if testing.Short() { // Every test that needs the binaries is skipped.
		os.Exit(m.Run())
	}
	var err error
	binDir, err = os.MkdirTemp("", "usher-e2e")
	if err == nil {
		err = buildPrograms()
	}
	code := 1
	if err == nil {
		code = m.Run()
	} else {
		fmt.Fprintln(os.Stderr, err)
	}
	os.RemoveAll(binDir)
	os.Exit(code)
}

func isRaceEnabled() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// buildPrograms builds the binaries into binDir, with the race detector if the test binary has it.
func buildPrograms() error {
	out, err := exec.Command("go", "build", "-buildvcs=false", fmt.Sprint("-race=", isRaceEnabled()), "-o", binDir,
		module+"/cmd/usher", module+"/examples/server", module+"/examples/client").CombinedOutput()
	if err != nil {
		return fmt.Errorf("go build: %w\n%s", err, out)
	}
	return nil
}

// newCommand returns a command for a binary in binDir, or for another program by its absolute path.
// Its environment has none of the user's Usher settings, state or proxies.
func newCommand(ctx context.Context, t *testing.T, program string, args ...string) *exec.Cmd {
	if !filepath.IsAbs(program) {
		program = filepath.Join(binDir, program)
	}
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = []string{"HOME=" + t.TempDir(), "GORACE=atexit_sleep_ms=0"}
	return cmd
}

// runProgram runs a program and returns its standard output. It ends the test if the program fails.
func runProgram(t *testing.T, program string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testutil.Timeout)
	defer cancel()
	var stderr strings.Builder
	cmd := newCommand(ctx, t, program, args...)
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s%s", program, args, err, stdout, &stderr)
	}
	return string(stdout)
}

// process is a running program, which is killed when the test ends.
type process struct {
	t      *testing.T
	cmd    *exec.Cmd
	stdin  io.Writer
	exited chan struct{}
	output testutil.LogRecorder // standard output and standard error
}

func startProgram(t *testing.T, program string, args ...string) *process {
	t.Helper()
	return startCommand(t, newCommand(t.Context(), t, program, args...))
}

func startCommand(t *testing.T, cmd *exec.Cmd) *process {
	t.Helper()
	p := &process{t: t, cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.output, &p.output
	p.stdin = testutil.Must(cmd.StdinPipe())
	testutil.RequireNoError(t, cmd.Start())
	go func() {
		defer close(p.exited)
		_ = cmd.Wait() // ProcessState has the outcome.
	}()
	t.Cleanup(func() {
		p.kill()
		if strings.Contains(p.getOutput(), "DATA RACE") {
			t.Errorf("%v has a data race", cmd)
		}
		if t.Failed() {
			t.Logf("%v printed:\n%s", cmd, p.getOutput())
		}
	})
	return p
}

func (p *process) getOutput() string { return p.output.String() }

// waitForOutput waits for output that matches pattern, and returns the last submatch.
func (p *process) waitForOutput(pattern string) string {
	p.t.Helper()
	re := regexp.MustCompile(pattern)
	var match []string
	testutil.WaitUntil(p.t, "the process prints "+pattern, func() bool {
		exited := p.hasExited()
		match = re.FindStringSubmatch(p.getOutput())
		if match == nil && exited {
			p.t.Fatalf("%v ended without printing %s", p.cmd, pattern)
		}
		return match != nil
	})
	return match[len(match)-1]
}

func (p *process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

func (p *process) sendSignal(sig syscall.Signal) {
	p.t.Helper()
	if err := p.cmd.Process.Signal(sig); err != nil {
		p.t.Fatalf("%v: %v", p.cmd, err)
	}
}

func (p *process) waitForCleanExit() {
	p.t.Helper()
	testutil.WaitUntil(p.t, "the process exits", p.hasExited)
	if state := p.cmd.ProcessState; !state.Success() {
		p.t.Errorf("%v: %v", p.cmd, state)
	}
}

// kill sends SIGKILL and waits for the process to exit.
func (p *process) kill() {
	_ = p.cmd.Process.Kill() // It may have exited.
	<-p.exited
}
