// Package procgroup runs a child process and its descendants for no longer than this process, or a lease, lasts.
package procgroup

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/usherlb/usher/internal/cli/exit"
)

// ErrLeaseExpired means that the lease's deadline passed before this process noticed.
var ErrLeaseExpired = errors.New("the lease expired while this process was paused")

// LeaseDeadlineFunc is the LeaseDeadline method of a coord.LockHandle or coord.Term.
type LeaseDeadlineFunc func() (deadline time.Time, extended <-chan struct{})

// terminalMode says whether a child becomes the foreground of this process's terminal, and so receives its interrupts.
type terminalMode uint8

const (
	takeTerminal terminalMode = iota
	leaveTerminal
)

// Run starts child in a new process group and forwards signals to it, until child exits, ctx is done
// or the lease expires. It then kills the group. A non-zero status of child is returned as an exit.Status.
func Run(ctx context.Context, child *exec.Cmd, getLeaseDeadline LeaseDeadlineFunc, signals <-chan os.Signal) error {
	return runGroup(ctx, child, getLeaseDeadline, takeTerminal, signals)
}

// RunInBackground is Run without a lease, for a child that must not receive the terminal's interrupts.
func RunInBackground(ctx context.Context, child *exec.Cmd, signals <-chan os.Signal) error {
	getDistantDeadline := func() (time.Time, <-chan struct{}) { return time.Now().AddDate(100, 0, 0), nil }
	return runGroup(ctx, child, getDistantDeadline, leaveTerminal, signals)
}

func runGroup(ctx context.Context, child *exec.Cmd, getLeaseDeadline LeaseDeadlineFunc, mode terminalMode, signals <-chan os.Signal) error {
	group, err := startProcessGroup(child, getLeaseDeadline, mode)
	if err != nil {
		return err
	}
	waitErr := waitForChild(ctx, group, child, signals)
	return cmp.Or(group.close(), waitErr)
}

// waitForChild forwards signals to group until child exits, and kills group if ctx is done.
func waitForChild(ctx context.Context, group *processGroup, child *exec.Cmd, signals <-chan os.Signal) error {
	exited := make(chan error)
	go func() { exited <- child.Wait() }()
	for {
		select {
		case sig := <-signals:
			group.sendSignal(sig.(syscall.Signal))
		case <-ctx.Done():
			// There is no grace period, because the next lock holder may be about to start.
			group.kill()
			return <-exited
		case err := <-exited:
			exitErr, ok := errors.AsType[*exec.ExitError](err)
			if !ok {
				return err
			}
			if status := exitErr.Sys().(syscall.WaitStatus); status.Signaled() {
				return exit.GetSignalStatus(status.Signal())
			}
			return exit.Status(exitErr.ExitCode())
		}
	}
}
