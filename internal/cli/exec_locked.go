package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/usherlb/usher/internal/cli/exit"
	"github.com/usherlb/usher/internal/cli/procgroup"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/zoo"
)

const lockedCommandHelp = `COMMAND gets the fencing token in $USHER_FENCING_TOKEN, and this process's
standard streams and signals; usher exits with its status. If ZooKeeper is
unreachable or this process is suspended until its lease would expire,
COMMAND and its children are killed first, and the exit status is 1. If
--timeout or --no-wait ends the wait, COMMAND never runs and the status is 4.`

// heldLock is a held lock or a leader's term. ctx is cancelled when it is lost.
type heldLock struct {
	ctx              context.Context
	token            int64
	getLeaseDeadline procgroup.LeaseDeadlineFunc
	release          func(context.Context) error
}

type acquireFunc func(ctx context.Context, z *zoo.Client, path string) (heldLock, error)

func validateNameAndCommand(cmd *cobra.Command, args []string) error {
	if cmd.ArgsLenAtDash() != 1 || len(args) < 2 {
		return errors.New("expected NAME -- COMMAND")
	}
	return nil
}

// resolveLockPath returns name if it is an absolute znode path, and otherwise parent/name.
func resolveLockPath(parent, name string) (string, error) {
	name = strings.TrimSpace(name)
	switch {
	case name == "" || name == "/":
		return "", errors.New("the name is empty")
	case strings.HasPrefix(name, "/"):
		return name, nil
	case strings.Contains(name, "/"):
		return "", fmt.Errorf("the name %q has a slash, yet does not start with one as a znode path does", name)
	default:
		return parent + "/" + name, nil
	}
}

// runWithLock acquires the lock that args[0] names, and runs the command args[1:] while the lock is held.
func runWithLock(cmd *cobra.Command, options lockOptions, parent string, args []string, acquire acquireFunc) error {
	path, err := resolveLockPath(parent, args[0])
	if err != nil {
		return err
	}
	// Report a missing executable before waiting for the lock.
	if _, err := exec.LookPath(args[1]); err != nil {
		return err
	}
	signals := make(chan os.Signal, len(procgroup.ForwardedSignals))
	for _, sig := range procgroup.ForwardedSignals {
		if !signal.Ignored(sig) { // nohup ignores SIGHUP, and the child must inherit that
			signal.Notify(signals, sig)
		}
	}
	defer signal.Stop(signals)

	// An interrupt cancels the command's context, but the lock must be held until the child exits.
	ctx := context.WithoutCancel(cmd.Context())
	log, flushLog := startLogger(cmd, slog.LevelError)
	defer flushLog()
	reg, err := options.zk.newClient(ctx, registry.WithLogger(log))
	if err != nil {
		return err
	}
	defer reg.Close()
	var held heldLock
	err = runUntilSignal(ctx, signals, func(ctx context.Context) (err error) {
		held, err = options.acquireLock(ctx, reg.Zoo(), path, acquire)
		return err
	})
	if err != nil {
		return err
	}

	child := exec.Command(args[1], args[2:]...)
	child.Stdin, child.Stdout, child.Stderr = cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr()
	child.Env = append(os.Environ(), fmt.Sprint("USHER_FENCING_TOKEN=", held.token))
	commandErr := procgroup.Run(held.ctx, child, held.getLeaseDeadline, signals)
	if held.ctx.Err() != nil || errors.Is(commandErr, procgroup.ErrLeaseExpired) {
		return fmt.Errorf("lost %s at %s, and stopped the command: %w", path, reg.Zoo().Ensemble(), cmp.Or(context.Cause(held.ctx), commandErr))
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if err := held.release(ctx); err != nil {
		warnf(cmd, "%s may stay held until the session ends: %v", path, err)
	}
	return commandErr
}

// runUntilSignal runs wait, and cancels its context if a signal arrives.
func runUntilSignal(ctx context.Context, signals <-chan os.Signal, wait func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		err = wait(ctx)
	}()
	select {
	case <-done:
		return err
	case sig := <-signals:
		cancel()
		<-done
		return exit.GetSignalStatus(sig.(syscall.Signal))
	}
}
