package cli

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/usherlb/usher/internal/admin"
	"github.com/usherlb/usher/internal/cli/diagnose"
	"github.com/usherlb/usher/internal/cli/exit"
	"github.com/usherlb/usher/internal/cli/output"
)

type statusOptions struct {
	zk           zkClientOptions
	admin        adminOptions
	json, noDial bool
}

func newStatusCommand() *cobra.Command {
	var o statusOptions
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show what is wrong, and what to do about it",
		Long: `Check the ensemble's servers, the registry's znodes and routes, every instance's
port, and a gateway if one is running, which reports slow, unresponsive and failing
instances. Each problem is printed with a recommended action.

The exit code is 0 without problems, 4 with problems, and 3 if ZooKeeper is unreachable.`,
		Example: `  usher status
  usher status --zk zk1:2181,zk2:2181,zk3:2181 --admin gateway-1:9901
  usher status --json | jq -r '.problems[].what'`,
		Args: cobra.NoArgs,
		RunE: o.run,
	}
	o.zk.addFlags(cmd)
	o.admin.addFlags(cmd)
	cmd.Flags().BoolVar(&o.noDial, "no-dial", false, "do not try a connection to each instance")
	cmd.Flags().BoolVar(&o.json, "json", false, "print JSON")
	return cmd
}

func (o *statusOptions) run(cmd *cobra.Command, _ []string) error {
	client, err := o.admin.newClient()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), readTimeout)
	defer cancel()
	reg, err := o.zk.newClientWithoutLogs(ctx)
	if err != nil {
		return err
	}
	defer reg.Close()

	r := diagnose.NewReport(reg.Zoo().Ensemble())
	var overview admin.Overview
	var gatewayErr error
	var queries sync.WaitGroup
	queries.Go(func() { overview, gatewayErr = client.GetJSON[admin.Overview](ctx, "overview", nil) })
	queries.Go(func() { r.CheckEnsemble(ctx, reg.Zoo()) })
	zkErr := waitForConnection(ctx, reg.Zoo())
	queries.Wait()

	if _, isUnreachable := errors.AsType[exit.Error](gatewayErr); gatewayErr == nil {
		r.CheckGateway(ctx, client, overview)
	} else if !isUnreachable || o.admin.getExplicitAddress() != "" {
		description, advice, _ := strings.Cut(gatewayErr.Error(), "; ")
		r.AddProblem(diagnose.KindGateway, description, cmp.Or(advice, "check --admin"))
	}
	if zkErr == nil {
		zkErr = r.CheckRegistry(ctx, reg, !o.noDial)
	}
	if err := cmd.Context().Err(); err != nil {
		return errors.New("interrupted")
	}

	if o.json {
		err = output.PrintJSON(cmd.OutOrStdout(), r)
	} else {
		err = r.Print(cmd.OutOrStdout(), client.BaseURL.Host)
	}
	err = cmp.Or(zkErr, err)
	if err == nil && len(r.Problems) > 0 {
		return exit.Status(exit.CheckFailed)
	}
	return err
}
