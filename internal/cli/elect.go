package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/usherlb/usher/coord"
	"github.com/usherlb/usher/zoo"
)

const electionsRoot = "/elections"

func newElectCommand() *cobra.Command {
	var options lockOptions
	cmd := &cobra.Command{
		Use:   "elect [--timeout D | --no-wait] NAME -- COMMAND...",
		Short: "Run a command on the leader while the others stand by",
		Long: `Campaign in the election NAME, run COMMAND once elected, and resign when it ends.

The election is the znode /elections/NAME, or NAME itself if that starts with "/".
` + lockedCommandHelp,
		Example: "  usher elect scheduler -- ./scheduler",
		Args:    validateNameAndCommand,
		RunE: func(cmd *cobra.Command, args []string) error {
			return runWithLock(cmd, options, electionsRoot, args, func(ctx context.Context, z *zoo.Client, path string) (heldLock, error) {
				election := coord.NewElection(z, path)
				campaign := election.Campaign
				if !options.shouldWait() {
					campaign = election.TryCampaign
				}
				term, err := campaign(ctx, options.getID())
				if err != nil {
					return heldLock{}, err
				}
				return heldLock{term.Context(), term.Token(), term.LeaseDeadline, term.Resign}, nil
			})
		},
	}
	options.addFlags(cmd)
	return cmd
}
