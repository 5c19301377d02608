package cli

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/usherlb/usher/internal/cli/output"
)

// version is set by a release build, with
// -ldflags "-X github.com/usherlb/usher/internal/cli.version=v1.2.3".
var version string

type buildInfo struct {
	Version  string `json:"version"`
	Commit   string `json:"commit,omitempty"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func getBuildInfo() buildInfo {
	b := buildInfo{Version: version, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if info, ok := debug.ReadBuildInfo(); ok {
		b.Version = cmp.Or(b.Version, info.Main.Version)
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				b.Commit = setting.Value
			}
		}
	}
	b.Version = cmp.Or(b.Version, "(devel)")
	return b
}

func (b buildInfo) String() string { return fmt.Sprintf("usher %s %s %s", b.Version, b.Go, b.Platform) }

func newVersionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Example: `  usher version
  usher version --json | jq -r .commit`,
		Args: cobra.NoArgs,
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *asJSON {
			return output.PrintJSON(cmd.OutOrStdout(), getBuildInfo())
		}
		_, err := fmt.Fprintln(cmd.OutOrStdout(), getBuildInfo())
		return err
	}
	return cmd
}
