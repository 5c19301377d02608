package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"github.com/usherlb/usher/zoo"
)

func newConfigExportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "export APP",
		Short:   "Print all keys as YAML that import reads",
		Example: "  usher config export shop > shop.yaml",
		Args:    cobra.ExactArgs(1),
	}
	return withZooKeeper(cmd, func(ctx context.Context, cmd *cobra.Command, z *zoo.Client, args []string) error {
		values, err := readAppConfig(ctx, z, args[0])
		if err != nil {
			return err
		}
		root := &yaml.Node{Kind: yaml.MappingNode}
		for _, key := range slices.Sorted(maps.Keys(values)) {
			if !utf8.ValidString(values[key]) {
				return fmt.Errorf("the value of %q is not UTF-8 text", key)
			}
			root.Content = append(root.Content,
				&yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: key},
				&yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: values[key]})
		}
		data, err := yaml.Marshal(root)
		if err == nil {
			_, err = cmd.OutOrStdout().Write(data)
		}
		return err
	})
}
