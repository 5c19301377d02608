//go:build unix

package procgroup

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
)

const watchdogCommandName = "guard-process-group"

// watchdog is a second usher process. It kills a process group at the lease's deadline, which
// covers this process being stopped, and at the end of its input, which covers it being killed.
//
// Its input is a line with the group's id, then a line for each deadline, in nanoseconds of
// the system's monotonic clock. It writes to its output only when a deadline has passed.
type watchdog struct {
	process *exec.Cmd
	input   io.WriteCloser
	output  bytes.Buffer
	stopped chan struct{}
	sender  sync.WaitGroup
}

func startWatchdog() (*watchdog, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	w := &watchdog{process: exec.Command(self, watchdogCommandName), stopped: make(chan struct{})}
	w.process.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // signals to this process's group must not reach it
	w.process.Stdout = &w.output
	w.input, err = w.process.StdinPipe()
	if err != nil {
		return nil, err
	}
	return w, w.process.Start()
}

// watchGroup sends the group and the first deadline, and then each later deadline until stop.
func (w *watchdog) watchGroup(group int, getLeaseDeadline LeaseDeadlineFunc) error {
	deadline, extended := getLeaseDeadline()
	if _, err := fmt.Fprintf(w.input, "%d\n%d\n", group, toMonotonicTime(deadline)); err != nil {
		return err
	}
	w.sender.Go(func() {
		for {
			select {
			case <-extended:
			case <-w.stopped:
				return
			}
			deadline, extended = getLeaseDeadline()
			// If the watchdog was killed, this process still enforces the lease.
			_, _ = fmt.Fprintf(w.input, "%d\n", toMonotonicTime(deadline))
		}
	})
	return nil
}

// stop ends the watchdog. It returns ErrLeaseExpired if a deadline had passed.
func (w *watchdog) stop() error {
	close(w.stopped)
	_ = w.process.Process.Kill() // It may have exited.
	_ = w.process.Wait()         // The result is in w.output, not in the exit status.
	w.sender.Wait()
	if w.output.Len() > 0 {
		return ErrLeaseExpired
	}
	return nil
}

// readMonotonicClock returns a time that, unlike Go's monotonic reading, all processes share.
func readMonotonicClock() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // It fails only for an unknown clock.
	return time.Duration(now.Nano())
}

// toMonotonicTime reads the shared clock first, so that a pause between the readings makes the result earlier.
func toMonotonicTime(deadline time.Time) time.Duration {
	now := readMonotonicClock()
	return now + max(time.Until(deadline), 0)
}

// NewHiddenCommands returns the watchdog's subcommand, which the root command must include for Run to work.
func NewHiddenCommands() []*cobra.Command {
	return []*cobra.Command{{
		Use:    watchdogCommandName,
		Short:  "Read the id of a process group, and kill the group at its deadline or the end of the input",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE:   func(cmd *cobra.Command, _ []string) error { return runWatchdog(cmd.InOrStdin(), cmd.OutOrStdout()) },
	}}
}

func runWatchdog(input io.Reader, output io.Writer) error {
	signal.Ignore(ForwardedSignals...)
	signal.Ignore(syscall.SIGPIPE) // The output has no reader if the parent was killed.
	lines := bufio.NewReader(input)
	var group int
	if _, err := fmt.Fscanln(lines, &group); err != nil {
		return err
	}
	if group <= 1 { // kill(2) gives 0 and -1 special meanings.
		return fmt.Errorf("%d is not a command's process group", group)
	}
	killGroup := sync.OnceValue(func() error { return syscall.Kill(-group, syscall.SIGKILL) })
	stopTimer := func() bool { return false }
	for {
		var deadline time.Duration
		_, err := fmt.Fscanln(lines, &deadline)
		stopTimer()
		if err != nil {
			return killGroup()
		}
		stopTimer = time.AfterFunc(deadline-readMonotonicClock(), func() {
			fmt.Fprintln(output, "expired") // Written before the kill, so that the parent has it when the child exits.
			_ = killGroup()                 // The group may have exited.
		}).Stop
	}
}
