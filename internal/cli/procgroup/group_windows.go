package procgroup

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"unsafe"

	"github.com/spf13/cobra"
	"golang.org/x/sys/windows"

	"github.com/usherlb/usher/internal/cli/exit"
)

// ForwardedSignals are the signals that a caller of Run should relay to the child.
var ForwardedSignals = []os.Signal{syscall.SIGINT, syscall.SIGTERM}

// processGroup is a child process and its descendants, as a job object that Windows terminates when this process exits.
type processGroup struct{ job windows.Handle }

// startProcessGroup starts no watchdog for the lease: Windows has no signal that suspends a process.
func startProcessGroup(child *exec.Cmd, _ LeaseDeadlineFunc, _ terminalMode) (*processGroup, error) {
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return nil, fmt.Errorf("create a job: %w", err)
	}
	g := &processGroup{job}
	if err := g.start(child); err != nil {
		_ = g.close()
		return nil, err
	}
	return g, nil
}

func (g *processGroup) start(child *exec.Cmd) error {
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	_, err := windows.SetInformationJobObject(g.job, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	if err != nil {
		return fmt.Errorf("set up a job: %w", err)
	}
	if err := child.Start(); err != nil {
		return err
	}
	process, err := windows.OpenProcess(windows.PROCESS_SET_QUOTA|windows.PROCESS_TERMINATE, false, uint32(child.Process.Pid))
	if err == nil {
		defer windows.CloseHandle(process)
		err = windows.AssignProcessToJobObject(g.job, process)
	}
	if err != nil {
		_ = child.Process.Kill() // The child may have exited.
		_ = child.Wait()
		return fmt.Errorf("put the command in a job: %w", err)
	}
	return nil
}

// sendSignal does nothing, since the console also sends its events to the child.
func (*processGroup) sendSignal(syscall.Signal) {}

func (g *processGroup) kill() { _ = windows.TerminateJobObject(g.job, exit.Failure) } // The handle has all access rights.

// close kills the remaining processes.
func (g *processGroup) close() error { return windows.CloseHandle(g.job) }

// NewHiddenCommands returns no commands, since Windows has no watchdog.
func NewHiddenCommands() []*cobra.Command { return nil }
