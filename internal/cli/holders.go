package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/usherlb/usher/coord"
	"github.com/usherlb/usher/internal/cli/exit"
	"github.com/usherlb/usher/internal/cli/output"
	"github.com/usherlb/usher/zoo"
)

// contenderRow is one line of the output of holders.
type contenderRow struct {
	Path    string    `json:"path"`
	State   string    `json:"state"`
	Mode    string    `json:"mode"`
	ID      string    `json:"id"`
	Created time.Time `json:"created"`
	Session string    `json:"session"`
	Node    string    `json:"node"`
}

func newHoldersCommand() *cobra.Command {
	var zk zkClientOptions
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "holders [NAME]",
		Short: "Show who holds a lock or leads an election, and who waits",
		Long: `Show who holds a lock or leads an election, and who waits, in order of arrival.

NAME refers to /locks/NAME and /elections/NAME, or for a znode if it starts with
"/". If nobody holds it, the exit status is 4. Without NAME, all under /locks and
/elections are shown.`,
		Example: "  usher holders\n  usher holders migrations --json",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			reg, err := connectAndWait(cmd.Context(), zk)
			if err != nil {
				return err
			}
			defer reg.Close()
			ctx, cancel := context.WithTimeout(cmd.Context(), readTimeout)
			defer cancel()
			paths, err := listLockPaths(ctx, reg.Zoo(), args)
			if err != nil {
				return err
			}
			rows, readErr := readContenderRows(ctx, reg.Zoo(), paths)
			if err := errors.Join(printContenderRows(cmd.OutOrStdout(), rows, asJSON), readErr); err != nil {
				return err
			}
			if len(rows) == 0 && len(args) > 0 {
				return exit.WithCode(fmt.Errorf("nobody holds %s", strings.Join(paths, " or ")), exit.CheckFailed)
			}
			return nil
		},
	}
	zk.addFlags(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	return cmd
}

// listLockPaths returns the znodes that args[0] may refer to or, without args, all locks and elections.
func listLockPaths(ctx context.Context, z *zoo.Client, args []string) ([]string, error) {
	var paths []string
	for _, root := range []string{locksRoot, electionsRoot} {
		if len(args) > 0 {
			path, err := resolveLockPath(root, args[0])
			if err != nil {
				return nil, err
			}
			paths = append(paths, path)
			continue
		}
		names, _, err := z.Children(ctx, root)
		if err != nil && !errors.Is(err, zoo.ErrNoNode) {
			return nil, err
		}
		slices.Sort(names)
		for _, name := range names {
			paths = append(paths, root+"/"+name)
		}
	}
	return slices.Compact(paths), nil
}

// readContenderRows skips a path whose ACL forbids reading, and returns that error with the other rows.
func readContenderRows(ctx context.Context, z *zoo.Client, paths []string) ([]contenderRow, error) {
	rows := []contenderRow{}
	var errs []error
	for _, path := range paths {
		contenders, err := coord.ListContenders(ctx, z, path)
		errs = append(errs, err)
		if err != nil && !errors.Is(err, zoo.ErrNoAuth) {
			break
		}
		for _, contender := range contenders {
			rows = append(rows, newContenderRow(path, contender))
		}
	}
	return rows, errors.Join(errs...)
}

func newContenderRow(path string, c coord.Contender) contenderRow {
	row := contenderRow{
		Path: path, State: "waiting", Mode: "exclusive", ID: c.ID,
		Created: c.Created.UTC(), Session: fmt.Sprintf("%#x", uint64(c.Session)), Node: c.Node,
	}
	switch {
	case c.IsHolder && c.IsCandidate:
		row.State = "leading"
	case c.IsHolder:
		row.State = "holding"
	}
	if c.IsShared {
		row.Mode = "shared"
	}
	return row
}

func printContenderRows(w io.Writer, rows []contenderRow, asJSON bool) error {
	if asJSON {
		return output.PrintJSON(w, rows)
	}
	if len(rows) == 0 {
		return nil
	}
	table := output.NewTable(w, "PATH", "STATE", "MODE", "ID", "AGE", "SESSION")
	for _, row := range rows {
		age := max(time.Since(row.Created), 0).Round(time.Second)
		table.AddRow(row.Path, row.State, row.Mode, row.ID, age.String(), row.Session)
	}
	return table.Flush()
}
