// Package supervisor is the life cycle of "usher run": it starts a program and its proxy, keeps
// the proxy registered, and stops them in the order that fails no call.
package supervisor

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"os/exec"
	"sync"
	"time"

	"github.com/usherlb/usher/gateway/sidecar"
	"github.com/usherlb/usher/internal/cli/healthcheck"
	"github.com/usherlb/usher/registry"
)

// leaveTimeout bounds the delay that an unreachable ZooKeeper adds to a shutdown.
const leaveTimeout = 2 * time.Second

var errProgramExited = errors.New("the program exited")

// Config is the input of Run.
type Config struct {
	// Command is nil if the program is already running.
	Command   *exec.Cmd
	Proxy     *sidecar.Proxy
	Listener  net.Listener
	Registrar healthcheck.Registrar
	// ShutdownDelay is how long the proxy accepts calls after the instance is marked as leaving.
	ShutdownDelay time.Duration
	// StopTimeout is the time between SIGTERM and SIGKILL.
	StopTimeout time.Duration
	Logger      *slog.Logger
}

// Run serves until ctx ends or the program exits. It then marks the instance as leaving, waits for ShutdownDelay,
// drains, and stops the program. A non-zero status of the program is returned as an exit.Status.
func Run(ctx context.Context, config Config) error {
	// servingCtx ends when the drain is to begin, and registeredCtx when the instance is to leave.
	servingCtx, startDrain := context.WithCancelCause(context.WithoutCancel(ctx))
	defer startDrain(nil)
	registeredCtx, startLeaving := context.WithCancel(ctx)
	defer startLeaving()
	context.AfterFunc(servingCtx, startLeaving)

	var goroutines sync.WaitGroup
	defer goroutines.Wait()
	var child *program
	if config.Command != nil {
		child = startProgram(config.Command)
		goroutines.Go(func() {
			<-child.exited
			startDrain(errProgramExited)
		})
	}
	served := make(chan error, 1)
	goroutines.Go(func() {
		served <- config.Proxy.Serve(servingCtx, config.Listener)
		startDrain(nil)
	})

	registration, registerErr := config.Registrar.Run(registeredCtx)
	if errors.Is(context.Cause(servingCtx), errProgramExited) {
		config.Logger.Info("the program exited", "status", config.Command.ProcessState.ExitCode())
	}
	if registration != nil {
		markLeaving(registration, config.Logger)
		select {
		case <-time.After(config.ShutdownDelay):
		case <-servingCtx.Done():
		}
	}
	startDrain(nil)
	serveErr := <-served

	// The znode outlives the drain, so that every client reads the leaving flag.
	if registration != nil {
		goroutines.Go(func() {
			if err := registration.Close(); err != nil {
				config.Logger.Warn("could not remove the instance; its znode expires when the ZooKeeper session ends", "error", err)
			}
		})
	}
	var programErr error
	if child != nil {
		programErr = child.stop(config.StopTimeout, config.Logger)
	}
	return cmp.Or(registerErr, serveErr, programErr)
}

// markLeaving notifies clients to send no more calls. If that fails, they detect the closed connection instead.
func markLeaving(registration *registry.Registration, log *slog.Logger) {
	ctx, cancel := context.WithTimeout(context.Background(), leaveTimeout)
	defer cancel()
	log.Info("leaving")
	if err := registration.Leave(ctx); err != nil {
		log.Warn("could not mark the instance as leaving", "error", err)
	}
}
