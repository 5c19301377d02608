package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/usherlb/usher/internal/admin"
	"github.com/usherlb/usher/internal/cli/output"
	"github.com/usherlb/usher/registry"
)

type lsOptions struct {
	zk     zkClientOptions
	layout layoutOptions
	json   bool
	watch  bool
}

func newLsCommand() *cobra.Command {
	var o lsOptions
	cmd := &cobra.Command{
		Use:   "ls [SERVICE]",
		Short: "List the registered instances",
		Long: `List the instances of one service, or of all, as ZooKeeper has them now.

With --json, one service is an array of instance documents, and all services are
an object of such arrays. Malformed nodes are reported on standard error.`,
		Example: `  usher ls
  usher ls --watch
  usher ls orders --zk zk1:2181/prod
  usher ls com.example.Greeter --layout dubbo
  usher ls orders --json | jq -r '.[].address'`,
		Args:              cobra.MaximumNArgs(1),
		RunE:              o.run,
		ValidArgsFunction: newRegistryCompleter(&o.zk, &o.layout, nil),
	}
	o.zk.addFlags(cmd)
	o.layout.addFlags(cmd)
	cmd.Flags().BoolVar(&o.json, "json", false, "print JSON")
	cmd.Flags().BoolVarP(&o.watch, "watch", "w", false, "keep the list up to date until interrupted")
	return cmd
}

func (o *lsOptions) run(cmd *cobra.Command, args []string) error {
	layout, err := o.layout.buildLayout()
	if err != nil {
		return err
	}
	reg, err := connectAndWait(cmd.Context(), o.zk)
	if err != nil {
		return err
	}
	defer reg.Close()
	if o.watch {
		return o.watchInstances(cmd, reg, args, registry.From(layout))
	}
	return o.listInstances(cmd.Context(), cmd.OutOrStdout(), cmd.ErrOrStderr(), reg, args, registry.From(layout))
}

func (o *lsOptions) listInstances(ctx context.Context, out, warnings io.Writer, reg *registry.Client, args []string, from registry.WatchOption) (err error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	var views []*registry.View
	var problems []error
	if len(args) == 1 {
		views, err = readService(ctx, reg, args[0], from)
	} else {
		views, problems, err = readAllServices(ctx, reg, from)
	}
	if err != nil {
		return fmt.Errorf("read from ZooKeeper at %s: %w", reg.Zoo().Ensemble(), err)
	}

	// An unreadable service is omitted, so that it is not mistaken for an empty one.
	var readable []*registry.View
	var accessErr error
	for _, view := range views {
		if view.Err != nil {
			accessErr = errors.New("the list omits the services that ZooKeeper denied access to")
			problems = append(problems, fmt.Errorf("cannot read service %s: %w", view.Service, view.Err))
		} else {
			readable, problems = append(readable, view), append(problems, view.Problems...)
		}
	}
	for _, problem := range problems {
		fmt.Fprintln(warnings, "warning:", output.EscapeControl(problem.Error()))
	}
	if accessErr != nil && len(readable) == 0 {
		return accessErr
	}
	if len(readable) == 0 && !o.json {
		fmt.Fprintf(warnings, "No services are registered at %s.\n", reg.Zoo().Ensemble())
		return nil
	}
	return cmp.Or(o.print(out, readable, len(args) == 1), accessErr)
}

func (o *lsOptions) print(out io.Writer, views []*registry.View, oneService bool) error {
	instances := make(map[string][]registry.Instance, len(views))
	for _, view := range views {
		shown := append([]registry.Instance{}, view.Instances...) // [] in JSON, never null
		for i := range shown {
			shown[i].Metadata = registry.RedactMetadata(shown[i].Metadata)
		}
		instances[view.Service] = shown
	}
	switch {
	case o.json && oneService:
		return output.PrintJSON(out, instances[views[0].Service])
	case o.json:
		return output.PrintJSON(out, instances)
	default:
		return printInstances(out, views)
	}
}

func readService(ctx context.Context, reg *registry.Client, service string, opts ...registry.WatchOption) ([]*registry.View, error) {
	watcher, err := reg.Watch(service, opts...)
	if err != nil {
		return nil, err
	}
	defer watcher.Close()
	view, err := watcher.Next(ctx, nil)
	return []*registry.View{view}, err
}

func readAllServices(ctx context.Context, reg *registry.Client, opts ...registry.WatchOption) (views []*registry.View, problems []error, err error) {
	watcher, err := reg.WatchAll(opts...)
	if err != nil {
		return nil, nil, err
	}
	defer watcher.Close()
	catalog, err := watcher.Next(ctx, nil)
	if err != nil {
		return nil, nil, err
	}
	return slices.SortedFunc(maps.Values(catalog.Services), func(a, b *registry.View) int {
		return cmp.Compare(a.Service, b.Service)
	}), slices.Clone(catalog.Problems), nil
}

func printInstances(w io.Writer, views []*registry.View) error {
	table := output.NewTable(w, "SERVICE", "ADDRESS", "PROTOCOL", "LOAD", "CONNECTIONS", "WEIGHT", "ROUTES", "METADATA")
	for _, view := range views {
		if len(view.Instances) == 0 {
			table.AddRow(view.Service, "(no instances)", "", "", "", "", "", "")
		}
		for _, inst := range view.Instances {
			table.AddRow(view.Service, inst.Address, inst.Protocol,
				output.FormatCount(inst.Load), output.FormatCount(inst.Connections), formatWeight(inst, view.Settings),
				strings.Join(inst.Routes, ","), admin.FormatLabels(inst.Metadata))
		}
	}
	return table.Flush()
}

// formatWeight formats the effective weight and, if an operator overrode it, the registered weight.
func formatWeight(inst registry.Instance, settings registry.Settings) string {
	text := output.FormatCount(inst.Weight)
	if weight, overridden := settings.Weights[inst.Address]; overridden {
		text = fmt.Sprintf("%d (own %s)", weight, text)
	}
	if settings.IsDrained(inst.Address) {
		text += " drained"
	}
	return text
}
