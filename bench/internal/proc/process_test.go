//go:build linux

package proc

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/usherlb/usher/internal/testutil"
)

func startShell(t *testing.T, script string) *Process {
	t.Helper()
	cores := testutil.Must(GetAllowedCores())
	p := testutil.Must(Start(Command{Args: []string{"sh", "-c", script}, Cores: cores[:1], Log: filepath.Join(t.TempDir(), "log")}))
	t.Cleanup(p.Kill)
	return p
}

func TestUsageIncludesWorkers(t *testing.T) {
	p := startShell(t, "while :; do :; done & wait")
	err := p.WaitUntil(t.Context(), func() error {
		u, err := p.ReadUsage()
		if err == nil && (u.CPU < 100*time.Millisecond || u.Resident == 0 || u.Peak == 0) {
			return errors.New("the busy worker is not counted")
		}
		return err
	})
	testutil.RequireNoError(t, err)
}

func TestWaitUntilReportsExitStatusAndOutput(t *testing.T) {
	p := startShell(t, "echo starting; echo no such file >&2; echo try -h; exit 3")
	err := p.WaitUntil(t.Context(), func() error { return errors.New("not ready") })
	if err == nil || !strings.Contains(err.Error(), "exit status 3: no such file / try -h") {
		t.Fatalf("error = %v, expected the exit status and the last two output lines", err)
	}
}
