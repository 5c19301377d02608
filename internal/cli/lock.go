package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/usherlb/usher/coord"
	"github.com/usherlb/usher/zoo"
)

const locksRoot = "/locks"

func newLockCommand() *cobra.Command {
	var options lockOptions
	var shared, write bool
	cmd := &cobra.Command{
		Use:   "lock [--shared] [--timeout D | --no-wait] NAME -- COMMAND...",
		Short: "Run a command under a lock",
		Long: `Wait for the lock NAME, run COMMAND, and unlock when it ends.

The lock is the znode /locks/NAME, or NAME itself if that starts with "/".
` + lockedCommandHelp,
		Example: `  usher lock migrations -- ./migrate up
  usher lock --shared migrations -- pg_dump shop
  usher lock --no-wait backup -- ./backup`,
		Args: validateNameAndCommand,
		RunE: func(cmd *cobra.Command, args []string) error {
			return runWithLock(cmd, options, locksRoot, args, func(ctx context.Context, z *zoo.Client, path string) (heldLock, error) {
				// Usher's lock types exclude each other, but each of Curator's recognizes only its own znode names.
				mutex := coord.NewMutex(z, path).WithID(options.getID())
				rwMutex := coord.NewRWMutex(z, path).WithID(options.getID())
				lock, tryLock := mutex.Lock, mutex.TryLock
				switch {
				case shared:
					lock, tryLock = rwMutex.RLock, rwMutex.TryRLock
				case write:
					lock, tryLock = rwMutex.Lock, rwMutex.TryLock
				}
				if !options.shouldWait() {
					lock = tryLock
				}
				handle, err := lock(ctx)
				if err != nil {
					return heldLock{}, err
				}
				return heldLock{handle.Context(), handle.Token(), handle.LeaseDeadline, handle.Unlock}, nil
			})
		},
	}
	options.addFlags(cmd)
	cmd.Flags().BoolVar(&shared, "shared", false, "run concurrently with other shared holders, but never with an exclusive one")
	cmd.Flags().BoolVar(&write, "write", false, "lock exclusively on a path where Java programs use Curator's read-write lock")
	cmd.MarkFlagsMutuallyExclusive("shared", "write")
	return cmd
}
