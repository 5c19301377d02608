package cli

import (
	"context"
	"io"
	"maps"

	"github.com/spf13/cobra"

	"github.com/usherlb/usher/internal/cli/configimport"
	"github.com/usherlb/usher/internal/cli/input"
	"github.com/usherlb/usher/zoo"
)

func newConfigImportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import APP FILE",
		Short: "Set the keys in a YAML, JSON or .env file (- for standard input) atomically",
		Long: `Set the keys in a YAML, JSON or .env file (- for standard input) atomically.

Nested keys are joined by dots, as in db.host, and a list is stored as JSON.
Other values are stored as written; $NAME is not expanded.`,
		Example: "  usher config import shop shop.yaml --prune\n  usher config import shop .env",
		Args:    cobra.ExactArgs(2),
	}
	prune := cmd.Flags().Bool("prune", false, "also remove the keys that the file lacks")
	return withZooKeeper(cmd, func(_ context.Context, cmd *cobra.Command, z *zoo.Client, args []string) error {
		data, err := readImport(cmd.InOrStdin(), args[1])
		if err != nil {
			return err
		}
		imported, err := configimport.Parse(args[1], data)
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), readTimeout) // reading the input may have taken long
		defer cancel()
		return newAppConfig(z, args[0]).Update(ctx, func(values map[string]string) error {
			if *prune {
				clear(values)
			}
			maps.Copy(values, imported)
			return nil
		})
	})
}

func readImport(in io.Reader, name string) ([]byte, error) {
	if name == "-" {
		return input.ReadAll("standard input", in)
	}
	return input.ReadFile(name)
}
