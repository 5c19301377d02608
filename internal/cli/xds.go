package cli

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/usherlb/usher/gateway/endpoints"
	"github.com/usherlb/usher/internal/xds"
	"github.com/usherlb/usher/registry"
)

const defaultXDSListen = "127.0.0.1:18000"

type xdsOptions struct {
	endpointSourceOptions
	serverTLS      xds.ServerTLS
	printBootstrap bool
	clientZone     string
	clientTLS      xds.ClientTLS
}

func newXDSCommand() *cobra.Command {
	var o xdsOptions
	cmd := &cobra.Command{
		Use:   "xds",
		Short: "Serve endpoints to gRPC clients in any language",
		Long: `Serve the endpoints of every service over xDS, so that a stock gRPC client can dial
xds:///SERVICE. Drains, weights, splits, zones and health checks apply.

The server saves its view of the registry, and starts from that when ZooKeeper is
down. Clients keep their endpoints while it is not running.`,
		Example: `  usher xds
  export GRPC_XDS_BOOTSTRAP_CONFIG=$(usher xds --print-bootstrap)
  usher xds --listen :18000 --tls-cert-file xds.pem --tls-key-file xds.key --tls-client-ca-file ca.pem`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if o.printBootstrap {
				return o.writeBootstrap(cmd.OutOrStdout())
			}
			if o.clientZone != "" || o.clientTLS != (xds.ClientTLS{}) {
				return errors.New("the --bootstrap-* flags need --print-bootstrap")
			}
			log, flushLog := startLogger(cmd, slog.LevelInfo)
			defer flushLog()
			return o.run(cmd.Context(), log)
		},
	}
	o.addFlags(cmd, defaultXDSListen)
	flags := cmd.Flags()
	flags.Var((*nonBlank)(&o.serverTLS.CertFile), "tls-cert-file", "PEM `file` of the server's certificate; it turns TLS on")
	flags.Var((*nonBlank)(&o.serverTLS.KeyFile), "tls-key-file", "PEM `file` of that certificate's key")
	flags.Var((*nonBlank)(&o.serverTLS.ClientCAFile), "tls-client-ca-file", "PEM `file` of the CA that must have signed each client's certificate")
	flags.BoolVar(&o.printBootstrap, "print-bootstrap", false, "print a client's bootstrap JSON for the --listen address, and exit")
	flags.Var((*nonBlank)(&o.clientZone), "bootstrap-zone", "the client's `zone`, whose instances it prefers (default $USHER_ZONE)")
	flags.Var((*nonBlank)(&o.clientTLS.CAFile), "bootstrap-ca-file", "the client's PEM `file` of the server's CA; it turns TLS on")
	flags.Var((*nonBlank)(&o.clientTLS.CertFile), "bootstrap-cert-file", "the client's PEM certificate `file`, for mutual TLS")
	flags.Var((*nonBlank)(&o.clientTLS.KeyFile), "bootstrap-key-file", "the client's PEM `file` of that certificate's key")
	return cmd
}

// writeBootstrap implements --print-bootstrap. An address of all interfaces becomes this machine's host name.
func (o xdsOptions) writeBootstrap(stdout io.Writer) error {
	host, port, err := net.SplitHostPort(o.listen)
	if err != nil || strings.Trim(port, "0") == "" {
		return fmt.Errorf(`--listen: %q is not "host:port" with a port that a client can dial`, o.listen)
	}
	if (o.clientTLS.CertFile == "") != (o.clientTLS.KeyFile == "") {
		return errors.New("--bootstrap-cert-file and --bootstrap-key-file need each other")
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host, err = os.Hostname()
		if err != nil {
			return err
		}
	}
	var clientTLS *xds.ClientTLS
	if o.clientTLS != (xds.ClientTLS{}) || o.serverTLS != (xds.ServerTLS{}) {
		clientTLS = &o.clientTLS
	}
	zone := o.clientZone
	if zone == "" {
		zone = strings.TrimSpace(os.Getenv("USHER_ZONE"))
	}
	document, err := xds.FormatBootstrap(net.JoinHostPort(host, port), zone, clientTLS)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(stdout, "%s\n", document)
	return err
}

// loadTLSConfig returns nil if no TLS flag is set.
func (o xdsOptions) loadTLSConfig(log *slog.Logger) (*tls.Config, error) {
	switch {
	case o.serverTLS == xds.ServerTLS{}:
		return nil, nil
	case o.serverTLS.CertFile == "" || o.serverTLS.KeyFile == "":
		return nil, errors.New("TLS needs both --tls-cert-file and --tls-key-file")
	}
	return o.serverTLS.NewConfig(log)
}

func (o xdsOptions) run(ctx context.Context, log *slog.Logger) error {
	tlsConfig, err := o.loadTLSConfig(log)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", o.listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	defer listener.Close()
	return o.serveEndpoints(ctx, log, func(reg *registry.Client, source *endpoints.Source) error {
		log.Info("xDS server started", "listen", listener.Addr(), "tls", tlsConfig != nil, "zk", reg.Zoo().Ensemble())
		return xds.Serve(ctx, listener, source, tlsConfig, log)
	})
}
