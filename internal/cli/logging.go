package cli

import (
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/usherlb/usher/internal/asynclog"
	"github.com/usherlb/usher/internal/cli/output"
)

// startLogger returns the logger of a long-running command, and a function to call before it returns.
// A stalled reader of standard error does not block the logger. For the rest of the process, a write
// to standard output or error whose reader has exited fails with EPIPE and does not end the process.
func startLogger(cmd *cobra.Command, level slog.Level) (log *slog.Logger, flush func()) {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // Child processes would inherit signal.Ignore.
	log = asynclog.Wrap(slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: level})))
	return log, func() { asynclog.Flush(log) }
}

func warnf(cmd *cobra.Command, format string, args ...any) {
	cmd.PrintErrln("warning:", output.EscapeControl(fmt.Sprintf(format, args...)))
}
