//go:build linux

// Package proc runs a benchmark's programs on given cores and reads their resource usage.
package proc

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	startTimeout = 15 * time.Second
	stopTimeout  = 5 * time.Second
)

// Command describes a program to start.
type Command struct {
	// Args is the program and its arguments.
	Args []string
	// Env adds to this process's environment, from which USHER_ variables are removed.
	Env []string
	// Cores are the cores that the program and its children may use.
	Cores Cores
	// Log is the file that receives the program's output.
	Log string
}

// Process is a running program and its children, which share a process group.
type Process struct {
	pid     int
	logPath string
	exited  chan struct{}
	status  error // set before exited closes
}

// Start starts the program. It gets SIGTERM if this process exits first.
func Start(c Command) (*Process, error) {
	log, err := os.Create(c.Log)
	if err != nil {
		return nil, err
	}
	defer log.Close()

	cmd := exec.Command("taskset", append([]string{"--cpu-list", c.Cores.String()}, c.Args...)...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "USHER_") })
	cmd.Env = append(cmd.Env, c.Env...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start %s: %w", c.Args[0], err)
	}
	p := &Process{pid: cmd.Process.Pid, logPath: c.Log, exited: make(chan struct{})}
	go func() {
		p.status = cmd.Wait()
		close(p.exited)
	}()
	return p, nil
}

// PID returns the id of the group's first process.
func (p *Process) PID() int { return p.pid }

// Err returns nil while the program runs, then its status and last lines of output.
func (p *Process) Err() error {
	select {
	case <-p.exited:
	default:
		return nil
	}
	output, _ := os.ReadFile(p.logPath) // Without the log, the status alone is reported.
	lines := strings.Split(strings.TrimSpace(string(output)), "\n")
	last := strings.Join(lines[max(len(lines)-2, 0):], " / ") // A hint often follows the cause.
	if p.status == nil {
		return fmt.Errorf("exited: %s", last)
	}
	return fmt.Errorf("%w: %s", p.status, last)
}

// WaitUntil polls check until it returns nil, the program exits or startTimeout elapses.
func (p *Process) WaitUntil(ctx context.Context, check func() error) error {
	deadline := time.Now().Add(startTimeout)
	for {
		if err := p.Err(); err != nil {
			return err
		}
		if err := check(); err == nil || time.Now().After(deadline) {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// WaitForListener waits until address accepts connections.
func (p *Process) WaitForListener(ctx context.Context, address string) error {
	return p.WaitUntil(ctx, func() error {
		conn, err := net.DialTimeout("tcp", address, time.Second)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

// Stop sends SIGTERM to the process group, and SIGKILL after stopTimeout.
func (p *Process) Stop() {
	p.signalGroup(syscall.SIGTERM)
	select {
	case <-p.exited:
	case <-time.After(stopTimeout):
		p.Kill()
	}
}

// Kill ends the program and its children at once.
func (p *Process) Kill() {
	p.signalGroup(syscall.SIGKILL)
	<-p.exited
}

func (p *Process) signalGroup(s syscall.Signal) {
	select {
	case <-p.exited: // The process id may have been reused.
	default:
		_ = syscall.Kill(-p.pid, s) // Fails only if the group has just ended.
	}
}

// FindFreeAddresses returns n different loopback addresses on which nothing listens.
func FindFreeAddresses(n int) ([]string, error) {
	addresses := make([]string, n)
	for i := range addresses {
		lis, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer lis.Close()
		addresses[i] = lis.Addr().String()
	}
	return addresses, nil
}

// RequireProgram returns an error, which quotes installCommand, if program is not on PATH.
func RequireProgram(program, installCommand string) error {
	if _, err := exec.LookPath(program); err != nil {
		return fmt.Errorf("%s is not on PATH; install it with: %s", program, installCommand)
	}
	return nil
}
