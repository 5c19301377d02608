package supervisor

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/usherlb/usher/internal/cli/exit"
	"github.com/usherlb/usher/internal/cli/procgroup"
)

// program is a child process, which does not outlive this one.
type program struct {
	signals chan os.Signal
	kill    context.CancelFunc
	// exited is closed once err is set.
	exited chan struct{}
	err    error
}

// startProgram starts command, and forwards to it every signal other than those that request a shutdown.
// The caller must call stop.
func startProgram(command *exec.Cmd) *program {
	ctx, kill := context.WithCancel(context.Background())
	p := &program{signals: make(chan os.Signal, len(procgroup.ForwardedSignals)), kill: kill, exited: make(chan struct{})}
	for _, sig := range procgroup.ForwardedSignals {
		// nohup ignores SIGHUP, and the child must inherit that.
		if sig != syscall.SIGINT && sig != syscall.SIGTERM && !signal.Ignored(sig) {
			signal.Notify(p.signals, sig)
		}
	}
	go func() {
		defer close(p.exited)
		p.err = procgroup.RunInBackground(ctx, command, p.signals)
	}()
	return p
}

// stop sends SIGTERM unless the program has exited, and SIGKILL after timeout. It returns the program's
// exit.Status, or nil if that is 0 or results from that SIGTERM.
func (p *program) stop(timeout time.Duration, log *slog.Logger) error {
	defer signal.Stop(p.signals)
	defer p.kill()
	select {
	case <-p.exited:
		return p.err
	default:
	}

	log.Info("stopping the program")
	select {
	case p.signals <- syscall.SIGTERM:
	case <-p.exited:
	}
	select {
	case <-p.exited:
	case <-time.After(timeout):
		log.Warn("the program did not exit after SIGTERM; killing it", "timeout", timeout)
		p.kill()
		<-p.exited
		return exit.GetSignalStatus(syscall.SIGKILL)
	}
	if errors.Is(p.err, exit.GetSignalStatus(syscall.SIGTERM)) {
		return nil
	}
	return p.err
}
