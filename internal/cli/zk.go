package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/usherlb/usher/zoo/embedded"
)

type zkOptions struct {
	listen  string
	dataDir string
}

func newZKCommand() *cobra.Command {
	o := zkOptions{listen: "127.0.0.1:2181"}
	cmd := &cobra.Command{
		Use:   "zk",
		Short: "Run a ZooKeeper server for one machine",
		Long: `Run a server that implements ZooKeeper's protocol and keeps its data on disk.
It does not replicate: for a cluster, use Apache ZooKeeper.`,
		Example: `  usher zk
  usher zk --listen 127.0.0.1:2182 --data-dir ./zk-data`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			log, flushLog := startLogger(cmd, slog.LevelInfo)
			defer flushLog()
			return o.run(cmd.Context(), log)
		},
	}
	cmd.Flags().Var((*nonBlank)(&o.listen), "listen", "`address` for clients")
	cmd.Flags().StringVar(&o.dataDir, "data-dir", "",
		"`directory` for the data (default zk under $USHER_STATE_DIR, else under ~/.local/state/usher)")
	return cmd
}

func (o zkOptions) run(ctx context.Context, log *slog.Logger) error {
	if o.dataDir == "" {
		state, err := getUserStateDir()
		if err != nil {
			return fmt.Errorf("%w; pass --data-dir", err)
		}
		o.dataDir = filepath.Join(state, "zk")
	}
	lis, err := net.Listen("tcp", o.listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	defer lis.Close()
	srv, err := embedded.Open(embedded.Config{DataDir: o.dataDir, Logger: log})
	if err != nil {
		return err
	}
	log.Info("ZooKeeper server started", "listen", lis.Addr(), "data_dir", o.dataDir)
	return errors.Join(srv.Serve(ctx, lis), srv.Close())
}
