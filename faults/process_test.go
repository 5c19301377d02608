//go:build unix

package faults

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/usherlb/usher/internal/testutil"
)

// logFile collects what one server, gateway or client logs, across its restarts.
type logFile struct{ *os.File }

// newLogFile returns a log whose tail is printed if the test fails.
func newLogFile(t *testing.T, name string) logFile {
	file, err := os.Create(filepath.Join(t.TempDir(), "log"))
	testutil.RequireNoError(t, err)
	log := logFile{file}
	t.Cleanup(func() {
		text := log.readText(t)
		if _, race, found := strings.Cut(text, "DATA RACE"); found {
			t.Errorf("%s has a data race:%.6000s", name, race)
		}
		if t.Failed() {
			t.Logf("the log of %s ends:\n%s", name, text[max(len(text)-3000, 0):])
		}
		file.Close()
	})
	return log
}

func (l logFile) readText(t *testing.T) string {
	text, err := os.ReadFile(l.Name())
	testutil.RequireNoError(t, err)
	return string(text)
}

// process is a server or a gateway, which can be started again at the same address.
type process struct {
	childConfig
	t         *testing.T
	name      string
	log       logFile
	onExecute func(call int)

	// These fields belong to the most recent start.
	cmd        *exec.Cmd
	stdin      io.Writer
	statuses   chan childStatus
	exited     chan struct{}
	callCounts [pathCount]atomic.Int64
}

func startProcess(t *testing.T, name string, r childConfig, onRun func(call int)) *process {
	p := &process{childConfig: r, t: t, name: name, log: newLogFile(t, name), onExecute: onRun}
	p.start()
	t.Cleanup(p.kill)
	return p
}

func (p *process) start() {
	program, err := os.Executable()
	testutil.RequireNoError(p.t, err)
	encoded, err := json.Marshal(p.childConfig)
	testutil.RequireNoError(p.t, err)
	cmd := exec.Command(program)
	cmd.Env = []string{childConfigVariable + "=" + string(encoded), hostsDirVariable + "=" + os.Getenv(hostsDirVariable), "GORACE=atexit_sleep_ms=0"}
	cmd.Stderr = p.log.File
	p.stdin, err = cmd.StdinPipe()
	testutil.RequireNoError(p.t, err)
	output, err := cmd.StdoutPipe()
	testutil.RequireNoError(p.t, err)
	testutil.RequireNoError(p.t, cmd.Start())
	p.cmd, p.statuses, p.exited = cmd, make(chan childStatus, 1), make(chan struct{})
	for path := range p.callCounts {
		p.callCounts[path].Store(0)
	}
	go p.readEvents(output)
}

func (p *process) readEvents(output io.Reader) {
	defer close(p.exited)
	for events := json.NewDecoder(output); ; {
		var e childEvent
		err := events.Decode(&e)
		if err != nil {
			_ = p.cmd.Wait() // ProcessState has the outcome.
			return
		}
		if e.Status != nil {
			p.statuses <- *e.Status
		} else {
			p.onExecute(e.ExecutedCall)
			p.callCounts[getPath(e.ExecutedCall)].Add(1)
		}
	}
}

func (p *process) sendCommand(command string) (s childStatus) {
	p.t.Helper()
	_, _ = fmt.Fprintln(p.stdin, command) // A write error means that the process has exited.
	select {
	case s = <-p.statuses:
	case <-p.exited:
		p.t.Fatalf("%s has exited: %v", p.name, p.cmd.ProcessState)
	case <-time.After(testutil.Timeout):
		p.t.Fatalf("%s did not respond to %q within %v", p.name, command, testutil.Timeout)
	}
	return s
}

func (p *process) sendSignal(sig syscall.Signal) {
	testutil.RequireNoError(p.t, p.cmd.Process.Signal(sig))
}

// stopProcesses sends SIGTERM to the processes, and waits for each to exit with status 0.
func stopProcesses(processes ...*process) {
	for _, p := range processes {
		p.sendSignal(syscall.SIGTERM)
	}
	for _, p := range processes {
		select {
		case <-p.exited:
			testutil.RequireNoError(p.t, checkf(p.cmd.ProcessState.Success(), "%s ended with %v", p.name, p.cmd.ProcessState))
		case <-time.After(testutil.Timeout):
			p.t.Fatalf("%s did not exit within %v", p.name, testutil.Timeout)
		}
	}
}

func (p *process) restart() {
	stopProcesses(p)
	p.start()
}

// kill sends SIGKILL and waits for the process to exit.
func (p *process) kill() {
	_ = p.cmd.Process.Kill() // It may have exited.
	<-p.exited
}
