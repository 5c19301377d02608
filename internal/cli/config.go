package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/usherlb/usher/coord"
	"github.com/usherlb/usher/internal/cli/output"
	"github.com/usherlb/usher/zoo"
)

const configRoot = "/config"

func newConfigCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "config",
		Short: "Read and change applications' settings under /config",
		Example: `  usher config set shop timeout=2s retries=3
  usher config get shop timeout
  usher config export shop > shop.yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newConfigGetCommand(), newConfigSetCommand(), newConfigLsCommand(), newConfigWatchCommand(), newConfigImportCommand(), newConfigExportCommand())
	return cmd
}

// configAction implements a config subcommand. ctx expires after readTimeout.
type configAction func(ctx context.Context, cmd *cobra.Command, z *zoo.Client, args []string) error

// withZooKeeper makes cmd connect and run action. The first argument, if any, is an application name.
func withZooKeeper(cmd *cobra.Command, action configAction) *cobra.Command {
	var zk zkClientOptions
	zk.addFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			args[0] = strings.TrimSpace(args[0])
			if args[0] == "" || strings.Contains(args[0], "/") {
				return fmt.Errorf("%q is not an application: give the name after %s/, with no slash", args[0], configRoot)
			}
		}
		reg, err := connectAndWait(cmd.Context(), zk)
		if err != nil {
			return err
		}
		defer reg.Close()
		ctx, cancel := context.WithTimeout(cmd.Context(), readTimeout)
		defer cancel()
		return action(ctx, cmd, reg.Zoo(), args)
	}
	return cmd
}

func newAppConfig(z *zoo.Client, app string) *coord.Config {
	return coord.NewConfig(z, configRoot+"/"+app)
}

// readAppConfig returns the values of app, or an error if app does not exist.
func readAppConfig(ctx context.Context, z *zoo.Client, app string) (map[string]string, error) {
	values, err := newAppConfig(z, app).Values(ctx)
	if err != nil || len(values) > 0 {
		return values, err
	}
	if _, exists, err := z.Exists(ctx, configRoot+"/"+app); err != nil || exists {
		return values, err
	}
	return nil, fmt.Errorf("there is no application %q at %s; 'usher config ls' lists them", app, z.Ensemble())
}

func newConfigGetCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "get APP KEY", Short: "Print a key's value", Example: "  usher config get shop timeout", Args: cobra.ExactArgs(2)}
	raw := cmd.Flags().Bool("raw", false, "print the exact bytes, with no escapes and no final newline")
	return withZooKeeper(cmd, func(ctx context.Context, cmd *cobra.Command, z *zoo.Client, args []string) error {
		values, err := readAppConfig(ctx, z, args[0])
		if err != nil {
			return err
		}
		value, found := values[strings.TrimSpace(args[1])]
		if !found {
			return fmt.Errorf("%s has no key %q", args[0], args[1])
		}
		if !*raw {
			value = output.EscapeControl(value) + "\n"
		}
		_, err = io.WriteString(cmd.OutOrStdout(), value)
		return err
	})
}

func newConfigSetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set APP [KEY=VALUE...]",
		Short: "Change keys atomically",
		Example: `  usher config set shop timeout=2s retries=3
  usher config set shop --if retries=3 retries=4 --delete timeout`,
		Args: cobra.MinimumNArgs(1),
	}
	conditions := cmd.Flags().StringArray("if", nil, "change nothing unless `KEY=VALUE` holds; a missing key counts as empty; repeatable")
	deletions := cmd.Flags().StringArray("delete", nil, "remove a `KEY`; repeatable")
	return withZooKeeper(cmd, func(ctx context.Context, cmd *cobra.Command, z *zoo.Client, args []string) error {
		changes, err := parseAssignments(args[1:])
		if err != nil {
			return err
		}
		expected, err := parseAssignments(*conditions)
		if err != nil {
			return fmt.Errorf("--if: %w", err)
		}
		if len(changes)+len(*deletions) == 0 {
			return errors.New("nothing to change: give KEY=VALUE or --delete KEY")
		}
		return newAppConfig(z, args[0]).Update(ctx, func(values map[string]string) error {
			for key, value := range expected {
				if values[key] != value {
					return fmt.Errorf("nothing was changed: %s is not %q", key, value)
				}
			}
			for _, key := range *deletions {
				key = strings.TrimSpace(key)
				if _, isSet := changes[key]; isSet {
					return fmt.Errorf("%q is both set and deleted", key)
				}
				if _, found := values[key]; !found {
					warnf(cmd, "%s has no key %q to delete", args[0], key)
				}
				delete(values, key)
			}
			maps.Copy(values, changes)
			return nil
		})
	})
}

func parseAssignments(args []string) (map[string]string, error) {
	values := map[string]string{}
	for _, arg := range args {
		key, value, ok := strings.Cut(arg, "=")
		key = strings.TrimSpace(key)
		if !ok {
			return nil, fmt.Errorf("%q: write KEY=VALUE", arg)
		}
		if _, repeated := values[key]; repeated {
			return nil, fmt.Errorf("%q is given twice", key)
		}
		values[key] = value
	}
	return values, nil
}

func newConfigLsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ls [APP]",
		Short:   "List the applications, or the keys of one",
		Example: "  usher config ls shop --json",
		Args:    cobra.MaximumNArgs(1),
	}
	asJSON := cmd.Flags().Bool("json", false, "print a JSON array")
	return withZooKeeper(cmd, func(ctx context.Context, cmd *cobra.Command, z *zoo.Client, args []string) error {
		names, err := listConfigNames(ctx, z, args)
		slices.Sort(names)
		if *asJSON && err == nil {
			return output.PrintJSON(cmd.OutOrStdout(), append([]string{}, names...))
		}
		for _, name := range names {
			fmt.Fprintln(cmd.OutOrStdout(), output.EscapeControl(name))
		}
		return err
	})
}

func listConfigNames(ctx context.Context, z *zoo.Client, args []string) ([]string, error) {
	if len(args) > 0 {
		values, err := readAppConfig(ctx, z, args[0])
		return slices.Collect(maps.Keys(values)), err
	}
	apps, _, err := z.Children(ctx, configRoot)
	if errors.Is(err, zoo.ErrNoNode) {
		return nil, nil
	}
	return apps, err
}

func newConfigWatchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "watch APP",
		Short:   "Print all keys as a JSON object, now and after each change",
		Example: "  usher config watch shop | jq -r .timeout",
		Args:    cobra.ExactArgs(1),
	}
	return withZooKeeper(cmd, func(_ context.Context, cmd *cobra.Command, z *zoo.Client, args []string) error {
		for values, err := range newAppConfig(z, args[0]).Watch(cmd.Context()) {
			if err == nil {
				err = output.PrintJSON(cmd.OutOrStdout(), values)
			}
			if err != nil && cmd.Context().Err() == nil {
				return err
			}
		}
		return nil
	})
}
