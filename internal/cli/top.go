package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/usherlb/usher/internal/cli/output"
	"github.com/usherlb/usher/internal/cli/top"
)

const (
	minTopInterval = 100 * time.Millisecond
)

type topOptions struct {
	admin      adminOptions
	interval   time.Duration
	once, json bool
}

func newTopCommand() *cobra.Command {
	var o topOptions
	cmd := &cobra.Command{
		Use:   "top [SERVICE]",
		Short: "Show where a gateway's calls go, and why",
		Long: `Show a running gateway's traffic by service, busiest first, and by instance with
the reason for its state. With more than 5 services, name one to see its instances.
P50 and P99 are measured over the last 10 to 20 seconds.`,
		Example: `  usher top
  usher top orders --admin gateway-1:9901 --admin-token-file admin.token
  usher top --json | jq '.services[] | {name, requestsPerSecond}'`,
		Args:              cobra.MaximumNArgs(1),
		RunE:              o.run,
		ValidArgsFunction: o.admin.completeService,
	}
	o.admin.addFlags(cmd)
	cmd.Flags().DurationVar(&o.interval, "interval", time.Second, "time over which rates are measured")
	cmd.Flags().BoolVar(&o.once, "once", false, "print one interval and exit")
	cmd.Flags().BoolVar(&o.json, "json", false, "print one interval as JSON and exit")
	return cmd
}

func (o *topOptions) run(cmd *cobra.Command, args []string) error {
	if o.interval < minTopInterval {
		return fmt.Errorf("--interval must be at least %v", minTopInterval)
	}
	client, err := o.admin.newClient()
	if err != nil {
		return err
	}
	ctx, out, serviceName := cmd.Context(), cmd.OutOrStdout(), strings.TrimSpace(strings.Join(args, ""))
	last, err := top.TakeSample(ctx, client, serviceName)
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return nil
	case <-time.After(o.interval):
	}
	if o.once || o.json {
		next, err := top.TakeSample(ctx, client, serviceName)
		if err != nil {
			return err
		}
		if o.json {
			return output.PrintJSON(out, next.ComputeRates(last))
		}
		return next.ComputeRates(last).Print(out, client.BaseURL.Host)
	}
	display := output.Screen{Writer: out, InPlace: output.IsTerminal(out)}
	return display.Run(ctx, o.interval, func() (string, error) {
		next, err := top.TakeSample(ctx, client, serviceName)
		if err != nil { // the gateway may be restarting
			return output.WrapText(err.Error()) + "\nRetrying.\n", nil
		}
		var frame strings.Builder
		err = next.ComputeRates(last).Print(&frame, client.BaseURL.Host)
		last = next
		return frame.String(), err
	})
}
