package cli

import (
	"cmp"
	"context"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/usherlb/usher/internal/admin"
	"github.com/usherlb/usher/internal/cli/adminclient"
)

// adminOptions holds the flags that locate a gateway's admin API.
type adminOptions struct{ address, tokenFile string }

func (o *adminOptions) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&o.address, "admin", "", "the gateway's admin `address` or URL (default $USHER_ADMIN, else "+defaultAdmin+")")
	addTokenFlag(cmd, &o.tokenFile)
}

// getExplicitAddress returns the address from --admin or USHER_ADMIN, or "".
func (o adminOptions) getExplicitAddress() string {
	return cmp.Or(strings.TrimSpace(o.address), strings.TrimSpace(os.Getenv("USHER_ADMIN")))
}

func (o adminOptions) newClient() (adminclient.Client, error) {
	baseURL, err := adminclient.ParseAddress(cmp.Or(o.getExplicitAddress(), defaultAdmin))
	if err != nil {
		return adminclient.Client{}, err
	}
	token, err := adminclient.LoadToken(o.tokenFile, "")
	return adminclient.Client{BaseURL: baseURL, Token: token}, err
}

func addTokenFlag(cmd *cobra.Command, path *string) {
	cmd.Flags().Var((*nonBlank)(path), "admin-token-file", "`file` with the admin API's token (default the value of $USHER_ADMIN_TOKEN)")
}

// completeService completes a first argument with the gateway's services.
func (o *adminOptions) completeService(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	var names []string
	if client, err := o.newClient(); err == nil && len(args) == 0 {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		overview, _ := client.GetJSON[admin.Overview](ctx, "overview", nil) // without a gateway there are no completions
		for _, s := range overview.Services {
			names = append(names, s.Name)
		}
	}
	return filterCompletions(names, args, prefix)
}
