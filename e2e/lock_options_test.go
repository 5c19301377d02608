//go:build unix

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestWatchdogKillsCommandOfStoppedHolder(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	for _, subcommand := range []string{"lock", "elect"} {
		t.Run(subcommand, func(t *testing.T) {
			t.Parallel()
			zk, logPath := zootest.Start(t), filepath.Join(t.TempDir(), "log")
			holder := startLockedScript(t, zk, subcommand+" /job", holdWithChildScript, logPath)
			holder.waitForOutput("holding")
			successor := startLockedScript(t, zk, subcommand+" /job", `echo new >>"$1"; sleep 0.3`, logPath)
			waitForContenders(t, zk, "/job", 2)

			holder.sendSignal(syscall.SIGSTOP)
			successor.waitForExitCode(0)
			text, err := os.ReadFile(logPath)
			if err != nil || !strings.HasSuffix(string(text), "old\nnew\n") {
				t.Errorf("the stopped holder's command ran concurrently with its successor (%v)", err)
			}
			holder.sendSignal(syscall.SIGCONT)
			holder.waitForExitCode(1)
			holder.waitForOutput("lost /job")
		})
	}
}

func TestWatchdogFollowsLeaseRenewals(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	startLockedScript(t, zootest.Start(t), "lock job", "sleep 10.5").waitForExitCode(0) // The first deadline is 9.5 s away at most.
}

func TestLockWaitLimits(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	for subcommand, path := range map[string]string{"lock": "/locks/job", "elect": "/elections/job"} {
		zk := zootest.Start(t)
		holder := startLockedScript(t, zk, subcommand+" --no-wait job", holdUntilInputScript)
		holder.waitForToken()
		for _, flag := range []string{"--no-wait", "--timeout 0", "--timeout 300ms"} {
			contender := startLockedScript(t, zk, subcommand+" "+flag+" job", "echo started")
			contender.waitForExitCode(4)
			output := contender.getOutput()
			if strings.Contains(output, "started") || !strings.Contains(output, fmt.Sprint(":", holder.cmd.Process.Pid)) {
				t.Errorf("%s %s printed %q, expected the holder's id", subcommand, flag, output)
			}
			waitForContenders(t, zk, path, 1)
		}
		startLockedScript(t, zk, subcommand+" --timeout -1s job", "true").waitForExitCode(2)
		startLockedScript(t, zk, subcommand+" --timeout 1s --no-wait job", "true").waitForExitCode(2)
		waiter := startLockedScript(t, zk, subcommand+" --timeout 1m job", "true")
		waitForContenders(t, zk, path, 2)
		fmt.Fprintln(holder.stdin)
		waiter.waitForExitCode(0)
	}
	startLockedScript(t, zootest.Start(t), "lock --timeout 1s job", "sleep 1.5").waitForExitCode(0) // --timeout bounds only the wait for the lock.
}

func TestHoldersListsLocksAndElections(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	zk := zootest.Start(t)
	if output := runProgram(t, "usher", "holders", "--zk", zk, "--json"); strings.TrimSpace(output) != "[]" {
		t.Errorf("holders printed %q for an empty tree", output)
	}
	reader := startLockedScript(t, zk, "lock --shared db", holdUntilInputScript)
	reader.waitForToken()
	startLockedScript(t, zk, "lock --shared --id second db", holdUntilInputScript).waitForToken()
	startLockedScript(t, zk, "lock --id writer db", "true")
	waitForContenders(t, zk, "/locks/db", 3)
	startLockedScript(t, zk, "lock --shared --id late db", "true")
	waitForContenders(t, zk, "/locks/db", 4)
	startLockedScript(t, zk, "elect --id a cron", holdUntilInputScript).waitForToken()
	startLockedScript(t, zk, "elect --id b cron", "true")
	waitForContenders(t, zk, "/elections/cron", 2)

	host, _ := os.Hostname()
	locks := fmt.Sprintf("[{/locks/db holding shared %s:%d} {/locks/db holding shared second} {/locks/db waiting exclusive writer} {/locks/db waiting shared late}", host, reader.cmd.Process.Pid)
	elections := "{/elections/cron leading exclusive a} {/elections/cron waiting exclusive b}]"
	for name, expected := range map[string]string{"": locks + " " + elections, "db": locks + "]", "/elections/cron": "[" + elections} {
		var rows []struct{ Path, State, Mode, ID string }
		err := json.Unmarshal([]byte(runProgram(t, "usher", strings.Fields("holders --json --zk "+zk+" "+name)...)), &rows)
		if err != nil || fmt.Sprint(rows) != expected {
			t.Errorf("holders %s = %v, %v; expected %s", name, rows, err, expected)
		}
	}
	if output := runProgram(t, "usher", "holders", "cron", "--zk", zk); !strings.Contains(output, "leading") {
		t.Errorf("holders cron printed %q", output)
	}
	startProgram(t, "usher", "holders", "missing", "--zk", zk).waitForExitCode(4)
}
