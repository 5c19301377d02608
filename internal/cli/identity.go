package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
)

func newIdentityCommand() *cobra.Command {
	var zk zkClientOptions
	cmd := &cobra.Command{
		Use:   "identity",
		Short: "Print the line that names a digest user as an operator",
		Long: `Print the identity of digest credentials, digest:USER:HASH, for an operators file.
It connects to nothing.`,
		Example: "  usher identity --zk-auth-file ops.auth >> operators",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			security, err := zk.resolveSecurity()
			if err != nil {
				return err
			}
			cfg, err := security.Load()
			if err != nil {
				return err
			}
			if cfg.Digest.IsZero() {
				return errors.New("no credentials: pass --zk-auth-file, or set USHER_ZK_AUTH")
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), cfg.Digest.Identity().Text())
			return err
		},
	}
	zk.addAuthFlag(cmd)
	return cmd
}
