//go:build unix

package procgroup

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// ForwardedSignals are the signals that a caller of Run should relay to the child.
var ForwardedSignals = []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2}

// processGroup is a child process and its descendants.
type processGroup struct {
	id       int
	watchdog *watchdog
	// isForeground is true if the group replaced this process as the terminal's foreground group.
	isForeground bool
}

func startProcessGroup(child *exec.Cmd, getLeaseDeadline LeaseDeadlineFunc, mode terminalMode) (*processGroup, error) {
	watchdog, err := startWatchdog()
	if err != nil {
		return nil, fmt.Errorf("start the command's watchdog: %w", err)
	}
	g := &processGroup{watchdog: watchdog}
	deadline, _ := getLeaseDeadline()
	if !time.Now().Before(deadline) {
		return nil, cmp.Or(g.close(), ErrLeaseExpired)
	}
	foreground, err := unix.IoctlGetInt(unix.Stdin, unix.TIOCGPGRP)
	g.isForeground = mode == takeTerminal && err == nil && foreground == syscall.Getpgrp()
	child.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Foreground: g.isForeground, Ctty: unix.Stdin}
	setParentDeathSignal(child.SysProcAttr)

	// If suspended, this process could not kill the child, which would keep the terminal.
	// The child inherits only the disposition of SIGTSTP.
	signal.Ignore(syscall.SIGTSTP)
	err = child.Start()
	signal.Ignore(syscall.SIGTTIN, syscall.SIGTTOU)
	if err == nil {
		g.id = child.Process.Pid
		err = watchdog.watchGroup(g.id, getLeaseDeadline)
	}
	if err != nil {
		return nil, cmp.Or(g.close(), err)
	}
	return g, nil
}

func (g *processGroup) sendSignal(sig syscall.Signal) {
	if g.id != 0 {
		_ = syscall.Kill(-g.id, sig) // The group may have exited.
	}
}

func (g *processGroup) kill() { g.sendSignal(syscall.SIGKILL) }

// close kills the remaining processes. It returns ErrLeaseExpired if the watchdog killed them first.
func (g *processGroup) close() error {
	g.kill()
	if g.isForeground {
		_ = unix.IoctlSetPointerInt(unix.Stdin, unix.TIOCSPGRP, syscall.Getpgrp()) // The terminal may have hung up.
	}
	return g.watchdog.stop()
}
