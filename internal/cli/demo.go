package cli

import (
	"errors"
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/usherlb/usher/internal/cli/demo"
	"github.com/usherlb/usher/internal/cli/gatewayserver"
)

func newDemoCommand() *cobra.Command {
	addresses := gatewayserver.Addresses{Traffic: demo.LoopbackAnyPort, Admin: demo.LoopbackAnyPort}
	var stepInterval time.Duration
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Run everything in one process, with traffic",
		Long: `Start a ZooKeeper server, gRPC backends of different speeds and the gateway, send
calls, and show where they go as backends are slowed, killed and restarted, until
interrupted. Nothing is written to disk.`,
		Example: `  usher demo
  usher demo --listen 127.0.0.1:8080 --admin 127.0.0.1:9901`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if stepInterval <= 0 {
				return errors.New("--pace must be above zero")
			}
			log, flushLog := startLogger(cmd, slog.LevelError)
			defer flushLog()
			return demo.Run(cmd.Context(), addresses, stepInterval, cmd.OutOrStdout(), log)
		},
	}
	addListenFlags(cmd, &addresses)
	cmd.Flags().DurationVar(&stepInterval, "pace", 10*time.Second, "interval between the faults that are injected into backends")
	return cmd
}
