package cli

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/usherlb/usher/gateway/endpoints"
	"github.com/usherlb/usher/internal/dns"
	"github.com/usherlb/usher/registry"
)

const defaultDNSListen = "127.0.0.1:8600"

func newDNSCommand() *cobra.Command {
	var o endpointSourceOptions
	cmd := &cobra.Command{
		Use:   "dns",
		Short: "Serve endpoints as DNS records",
		Long: `Answer A, AAAA and SRV queries for SERVICE.service.usher, over UDP and TCP, with a TTL of
one second. Drains, weights, splits and health checks apply, and answers prefer the
instances in $USHER_ZONE. Queries for other domains are refused.

The server saves its view of the registry, and starts from that when ZooKeeper is down.`,
		Example: `  usher dns
  dig @127.0.0.1 -p 8600 web.service.usher SRV`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			log, flushLog := startLogger(cmd, slog.LevelInfo)
			defer flushLog()
			return runDNSServer(cmd.Context(), o, log)
		},
	}
	o.addFlags(cmd, defaultDNSListen)
	return cmd
}

func runDNSServer(ctx context.Context, o endpointSourceOptions, log *slog.Logger) error {
	udp, tcp, err := dns.Listen(o.listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	defer udp.Close()
	defer tcp.Close()
	return o.serveEndpoints(ctx, log, func(reg *registry.Client, source *endpoints.Source) error {
		log.Info("DNS server started", "listen", tcp.Addr(), "zk", reg.Zoo().Ensemble())
		return dns.Serve(ctx, udp, tcp, source, reg.Zone())
	})
}
