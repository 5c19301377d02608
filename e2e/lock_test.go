//go:build unix

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

const (
	// holdUntilInputScript prints the fencing token, and exits after it reads a line.
	holdUntilInputScript = `echo "token $USHER_FENCING_TOKEN."; read line`
	// holdWithChildScript ignores SIGTERM, SIGINT and SIGHUP, and starts a child that keeps appending to the file $1.
	// The child inherits standard output, so process.exited is closed only after the child has also exited.
	holdWithChildScript = `trap "" TERM INT HUP; echo old >>"$1"; (for i in $(seq 9000); do echo old >>"$1"; sleep 0.01; done) & echo holding; wait`
)

// startLockedScript runs a shell script under subcommand, such as "lock --shared db".
func startLockedScript(t *testing.T, servers, subcommand, script string, args ...string) *process {
	t.Helper()
	line := append(strings.Fields(subcommand), "--zk", servers, "--", "/bin/sh", "-c", script, "sh")
	cmd := newCommand(t.Context(), t, "usher", append(line, args...)...)
	cmd.Env = append(cmd.Env, "PATH="+os.Getenv("PATH"))
	return startCommand(t, cmd)
}

func (p *process) waitForExitCode(expected int) {
	p.t.Helper()
	testutil.WaitUntil(p.t, "the process exits", p.hasExited)
	if actual := p.cmd.ProcessState.ExitCode(); actual != expected {
		p.t.Errorf("%v: exit code %d, expected %d", p.cmd, actual, expected)
	}
}

func (p *process) waitForToken() int64 {
	p.t.Helper()
	token, err := strconv.ParseInt(p.waitForOutput(`token (\d+)\.`), 10, 64)
	testutil.RequireNoError(p.t, err)
	return token
}

func waitForContenders(t *testing.T, servers, path string, expected int) (names []string) {
	t.Helper()
	z, err := zoo.Connect(servers, zoo.Config{})
	testutil.RequireNoError(t, err)
	defer z.Close()
	testutil.WaitUntil(t, fmt.Sprintf("%s has %d contenders", path, expected), func() bool {
		names, _, err = z.Children(t.Context(), path)
		return err == nil && len(names) == expected
	})
	return names
}

func TestLockAndElectSerializeCommands(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	for subcommand, path := range map[string]string{"lock": "/locks/job", "elect": "/elections/job"} {
		t.Run(subcommand, func(t *testing.T) {
			t.Parallel()
			zk, done := zootest.Start(t), filepath.Join(t.TempDir(), "done")
			first := startLockedScript(t, zk, subcommand+" job", holdUntilInputScript+`; echo "got $line" >&2; : >"$1"; exit 7`, done)
			token := first.waitForToken()
			second := startLockedScript(t, zk, subcommand+" "+path, `echo "token $USHER_FENCING_TOKEN."; test -e "$1"`, done)
			waitForContenders(t, zk, path, 2)

			cancelled := startLockedScript(t, zk, subcommand+" job", "echo ran")
			waitForContenders(t, zk, path, 3)
			cancelled.sendSignal(syscall.SIGTERM)
			cancelled.waitForExitCode(143)
			if out := cancelled.getOutput(); out != "" {
				t.Errorf("a cancelled waiter printed %q", out)
			}

			fmt.Fprintln(first.stdin, "hello")
			first.waitForOutput("got hello")
			first.waitForExitCode(7)
			second.waitForExitCode(0)
			if next := second.waitForToken(); next <= token {
				t.Errorf("token %d follows %d", next, token)
			}
		})
	}
}

func TestSharedLocksExcludeOnlyAnExclusiveOne(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	zk, dir := zootest.Start(t), t.TempDir()
	var readers []*process
	for _, name := range []string{"a", "b"} {
		reader := startLockedScript(t, zk, "lock --shared db", holdUntilInputScript+`; : >"$1"`, filepath.Join(dir, name))
		reader.waitForToken()
		readers = append(readers, reader)
	}
	writer := startLockedScript(t, zk, "lock db", `test -e "$1/a" && test -e "$1/b"`, dir)
	waitForContenders(t, zk, "/locks/db", 3)
	for _, reader := range readers {
		fmt.Fprintln(reader.stdin)
		reader.waitForExitCode(0)
	}
	writer.waitForExitCode(0)
}

func TestLockUsesCuratorsNodeNames(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	for subcommand, marker := range map[string]string{"lock": "-lock-", "lock --shared": "-__READ__", "lock --write": "-__WRIT__", "elect": "-latch-"} {
		zk := zootest.Start(t)
		startLockedScript(t, zk, subcommand+" /job", holdUntilInputScript).waitForToken()
		if node := waitForContenders(t, zk, "/job", 1)[0]; !strings.Contains(node, marker) {
			t.Errorf("usher %s made the node %s, expected %s in it", subcommand, node, marker)
		}
	}
}

func TestLockForwardsSignals(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	p := startLockedScript(t, zootest.Start(t), "lock job",
		`n=0; trap 'n=$((n+1)); echo "caught $n"' TERM; echo holding; while :; do sleep 0.05; done`)
	p.waitForOutput("holding")
	for _, expected := range []string{"caught 1", "caught 2", "caught 3"} {
		p.sendSignal(syscall.SIGTERM)
		p.waitForOutput(expected)
	}
	p.sendSignal(syscall.SIGUSR1)
	p.waitForExitCode(128 + int(syscall.SIGUSR1))
}

func TestLossStopsTheCommandBeforeItsSuccessor(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	for _, subcommand := range []string{"lock", "elect"} {
		t.Run(subcommand, func(t *testing.T) {
			t.Parallel()
			zk, log := zootest.Start(t), filepath.Join(t.TempDir(), "log")
			proxy := zootest.NewProxy(t, zk)
			holder := startLockedScript(t, proxy.Addr(), subcommand+" /job", holdWithChildScript, log)
			holder.waitForOutput("holding")
			successor := startLockedScript(t, zk, subcommand+" /job", `echo new >>"$1"`, log)
			waitForContenders(t, zk, "/job", 2)

			proxy.Partition()
			successor.waitForExitCode(0)
			holder.waitForExitCode(1)
			holder.waitForOutput("lost /job")
			if text, err := os.ReadFile(log); err != nil || !strings.HasSuffix(string(text), "old\nnew\n") {
				t.Errorf("the successor did not write last (%v)", err)
			}
		})
	}
}

func TestLockLeavesNothingRunning(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	zk := zootest.Start(t)
	startLockedScript(t, zk, "lock ends", "sleep 90 &").waitForExitCode(0)

	killed := startLockedScript(t, zk, "lock killed", "trap '' TERM; trap 'echo caught' USR1; (trap '' USR1; echo holding; sleep 90) & wait; wait")
	killed.waitForOutput("holding")
	killed.sendSignal(syscall.SIGUSR1) // Once this signal is forwarded, usher has finished starting the command.
	killed.waitForOutput("caught")
	killed.sendSignal(syscall.SIGKILL)
	testutil.WaitUntil(t, "nothing has the command's output open", killed.hasExited)
}

func TestLockReportsErrors(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	zk, partitioned := zootest.Start(t), zootest.NewProxy(t, zootest.Start(t))
	partitioned.Partition()
	for _, c := range []struct {
		line, expected string
		code           int
	}{
		{"job -- /bin/echo ran", "cannot reach ZooKeeper at " + partitioned.Addr(), 3},
		{"job -- /no/such/program", "/no/such/program", 1},
		{"a/b -- /bin/echo ran", "has a slash", 1},
		{"--zk " + zk + " /a//b -- /bin/echo ran", "invalid path", 1},
		{"job /bin/echo ran", "expected NAME -- COMMAND", 2},
		{"job --", "expected NAME -- COMMAND", 2},
	} {
		p := startProgram(t, "usher", append([]string{"lock", "--zk", partitioned.Addr()}, strings.Fields(c.line)...)...)
		p.waitForExitCode(c.code)
		if out := p.getOutput(); !strings.Contains(out, c.expected) || strings.Contains(out, "ran\n") {
			t.Errorf("usher lock %s printed %q, expected %q", c.line, out, c.expected)
		}
	}
}
