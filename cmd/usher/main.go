// Command usher runs Usher's gateway, its embedded ZooKeeper server and the
// tools around them. Run "usher help" for the commands.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/usherlb/usher/internal/cli"
)

func main() {
	// The first signal starts a graceful shutdown; a second one terminates the process.
	ctx, restoreSignals := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, restoreSignals)
	os.Exit(cli.Run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}
