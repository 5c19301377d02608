package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/usherlb/usher/internal/cli/output"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/zoo"
)

const watchInterval = 250 * time.Millisecond

// watchInstances prints the list every watchInterval, and continues through a ZooKeeper outage.
func (o *lsOptions) watchInstances(cmd *cobra.Command, reg *registry.Client, args []string, from registry.WatchOption) error {
	release, err := openWatch(reg, args, from)
	if err != nil {
		return err
	}
	defer release()
	display := output.Screen{Writer: cmd.OutOrStdout(), InPlace: !o.json && output.IsTerminal(cmd.OutOrStdout())}
	lastWarnings := ""
	return display.Run(cmd.Context(), watchInterval, func() (string, error) {
		var listing, warnings strings.Builder
		if status, _ := reg.Zoo().Status(); status.State != zoo.Connected {
			fmt.Fprintf(&warnings, "warning: no connection to ZooKeeper at %s; the list may be out of date\n", reg.Zoo().Ensemble())
		}
		err := o.listInstances(cmd.Context(), &listing, &warnings, reg, args, from)
		if display.InPlace {
			return warnings.String() + listing.String(), err
		}
		if warnings.String() != lastWarnings {
			lastWarnings = warnings.String()
			cmd.PrintErr(lastWarnings)
		}
		return listing.String(), err
	})
}

// openWatch holds a watch until release. Watchers share their reads, so listing again sends no request to ZooKeeper.
func openWatch(reg *registry.Client, args []string, from registry.WatchOption) (release func(), err error) {
	if len(args) == 1 {
		watcher, err := reg.Watch(args[0], from)
		return watcher.Close, err
	}
	watcher, err := reg.WatchAll(from)
	return watcher.Close, err
}
