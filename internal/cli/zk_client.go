package cli

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/usherlb/usher/internal/cli/exit"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/zoo"
)

const (
	// connectTimeout is short because the commands are interactive.
	connectTimeout = 4 * time.Second
	// readTimeout allows for a large registry on a high-latency ensemble.
	readTimeout = 30 * time.Second
)

const zooKeeperAdvice = "start one with 'usher zk', or name yours with --zk or USHER_ZK"

// zkClientOptions holds the flags that configure the ZooKeeper client. None takes
// a secret, since other users can read a command line.
type zkClientOptions struct {
	// servers is empty by default, so that registry.Connect falls back to
	// USHER_ZK and then to the local server.
	servers  string
	security registry.Security
}

func (c *zkClientOptions) addFlags(cmd *cobra.Command) {
	flags, s := cmd.Flags(), &c.security
	flags.StringVar(&c.servers, "zk", "",
		"ZooKeeper `servers`, as host:port,host:port/chroot (default $USHER_ZK, else 127.0.0.1:2181)")
	c.addAuthFlag(cmd)
	flags.Var((*nonBlank)(&s.OperatorsFile), "zk-operators-file", "`file` of identities that may change the nodes created (default $USHER_ZK_OPERATORS_FILE)")
	flags.BoolVar(&s.TLS, "zk-tls", false, "use TLS to ZooKeeper; a CA, certificate or server name implies it (default $USHER_ZK_TLS)")
	flags.Var((*nonBlank)(&s.CAFile), "zk-ca-file", "PEM `file` of ZooKeeper's CA (default $USHER_ZK_CA_FILE, else the system's roots)")
	flags.Var((*nonBlank)(&s.CertFile), "zk-cert-file", "PEM `file` of the client certificate (default $USHER_ZK_CERT_FILE)")
	flags.Var((*nonBlank)(&s.KeyFile), "zk-key-file", "PEM `file` of that certificate's key (default $USHER_ZK_KEY_FILE)")
	flags.Var((*nonBlank)(&s.ServerName), "zk-server-name", "`name` in ZooKeeper's certificates (default $USHER_ZK_SERVER_NAME, else each host)")
}

func (c *zkClientOptions) addAuthFlag(cmd *cobra.Command) {
	cmd.Flags().Var((*nonBlank)(&c.security.AuthFile), "zk-auth-file",
		"`file` with user:password for ZooKeeper (default $USHER_ZK_AUTH_FILE, or the value of $USHER_ZK_AUTH)")
}

// resolveSecurity merges the flags with the environment. The flags take precedence.
func (c zkClientOptions) resolveSecurity() (registry.Security, error) {
	env, err := registry.SecurityFromEnv()
	return c.security.Or(env), err
}

func (c zkClientOptions) newClient(ctx context.Context, opts ...registry.Option) (*registry.Client, error) {
	security, err := c.resolveSecurity()
	if err != nil {
		return nil, err
	}
	return registry.Connect(ctx, c.servers, append(opts, registry.WithSecurity(security))...)
}

// newClientWithoutLogs returns a client that logs nothing. It has no state
// directory, so that it never reports a saved snapshot as the live view.
func (c zkClientOptions) newClientWithoutLogs(ctx context.Context) (*registry.Client, error) {
	return c.newClient(ctx, registry.WithLogger(slog.New(slog.DiscardHandler)), registry.WithStateDir(""))
}

// connectAndWait returns a client that logs nothing, once it is connected.
func connectAndWait(ctx context.Context, zk zkClientOptions) (*registry.Client, error) {
	reg, err := zk.newClientWithoutLogs(ctx)
	if err != nil {
		return nil, err
	}
	if err := waitForConnection(ctx, reg.Zoo()); err != nil {
		reg.Close()
		return nil, err
	}
	return reg, nil
}

// waitForConnection waits up to connectTimeout for a ZooKeeper session. It is
// for commands that fail during an outage instead of retrying.
func waitForConnection(ctx context.Context, client *zoo.Client) error {
	timeout := time.After(connectTimeout)
	for {
		status, changed := client.Status()
		if status.State == zoo.Connected {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-timeout:
			status, _ = client.Status()
			return exit.WithCode(fmt.Errorf("cannot reach ZooKeeper at %s (%w); %s",
				client.Ensemble(), cmp.Or(status.Err, fmt.Errorf("no response in %v", connectTimeout)), zooKeeperAdvice), exit.Unreachable)
		}
	}
}
