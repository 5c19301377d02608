package cli

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/usherlb/usher/internal/cli/gatewayserver"
)

// nonBlank is a flag value that rejects the empty string, so that an unset
// shell variable cannot silently disable a security setting.
type nonBlank string

func (v *nonBlank) String() string { return string(*v) }
func (*nonBlank) Type() string     { return "string" }

func (v *nonBlank) Set(text string) error {
	*v = nonBlank(strings.TrimSpace(text))
	if *v == "" {
		return errors.New("it is empty")
	}
	return nil
}

// normalizeKeyword trims and lowercases the value of an enumerated flag.
func normalizeKeyword(s string) string { return strings.ToLower(strings.TrimSpace(s)) }

// addListenFlags adds --listen and --admin. The current values in addresses are their defaults.
func addListenFlags(cmd *cobra.Command, addresses *gatewayserver.Addresses) {
	cmd.Flags().Var((*nonBlank)(&addresses.Traffic), "listen", "`address` for the gateway's traffic")
	cmd.Flags().Var((*nonBlank)(&addresses.Admin), "admin", "`address` for the dashboard, its API, metrics and health")
}
