package cli

import (
	"context"
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/usherlb/usher/gateway/endpoints"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/zoo"
)

// endpointSourceOptions holds the flags that usher xds and usher dns share.
type endpointSourceOptions struct {
	listen   string
	zk       zkClientOptions
	stateDir string
}

func (o *endpointSourceOptions) addFlags(cmd *cobra.Command, defaultAddress string) {
	o.listen = defaultAddress
	o.zk.addFlags(cmd)
	cmd.Flags().Var((*nonBlank)(&o.listen), "listen", "`address` to listen on")
	cmd.Flags().Var((*nonBlank)(&o.stateDir), "state-dir",
		"`directory` for the saved view (default $USHER_STATE_DIR, else ~/.local/state/usher)")
}

// serveEndpoints connects to the registry, without waiting for ZooKeeper, and returns the result of serve.
func (o endpointSourceOptions) serveEndpoints(ctx context.Context, log *slog.Logger, serve func(*registry.Client, *endpoints.Source) error) error {
	stateDir := o.stateDir
	if stateDir == "" {
		var err error
		stateDir, err = getUserStateDir()
		if err != nil {
			log.Warn("the view is not saved, so a restart needs ZooKeeper; pass --state-dir", "error", err)
		}
	}
	reg, err := o.zk.newClient(ctx, registry.WithLogger(log), registry.WithStateDir(stateDir))
	if err != nil {
		return err
	}
	defer reg.Close()
	source, err := endpoints.NewSource(reg)
	if err != nil {
		return err
	}
	defer source.Close()
	unreachable := time.AfterFunc(connectTimeout, func() {
		if status, _ := reg.Zoo().Status(); status.State == zoo.Connecting {
			log.Warn("cannot reach ZooKeeper, and will keep trying; "+zooKeeperAdvice, "zk", reg.Zoo().Ensemble())
		}
	})
	defer unreachable.Stop()
	return serve(reg, source)
}
