package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/admin"
	"github.com/usherlb/usher/internal/cli/adminclient"
	"github.com/usherlb/usher/internal/cli/exit"
	"github.com/usherlb/usher/internal/cli/output"
)

const (
	tapRowFormat = "%-12s  %-11s  %8s  %-16s  %-21s  %8s  %s\n"
	// tapReadTimeout is the maximum time between two lines from the gateway, including heartbeats.
	tapReadTimeout = admin.TapHeartbeatInterval + connectTimeout
)

type tapOptions struct {
	admin            adminOptions
	errorsOnly, json bool
	minDuration      time.Duration
}

func newTapCommand() *cobra.Command {
	var o tapOptions
	cmd := &cobra.Command{
		Use:   "tap [SERVICE]",
		Short: "Show a gateway's requests as they finish",
		Long: `Show each request that a running gateway finishes, with its instance, attempts, duration
and cause of failure, until interrupted. Queries, path parameters and credentials are left out.
At most 200 requests are shown per second; the rest are counted.`,
		Example: `  usher tap
  usher tap orders --errors
  usher tap --min-duration 500ms --json`,
		Args:              cobra.MaximumNArgs(1),
		RunE:              o.run,
		ValidArgsFunction: o.admin.completeService,
	}
	o.admin.addFlags(cmd)
	cmd.Flags().BoolVar(&o.errorsOnly, "errors", false, "show only HTTP 5xx, gRPC statuses other than OK, and the gateway's own error responses")
	cmd.Flags().DurationVar(&o.minDuration, "min-duration", 0, "show only requests that took at least this long")
	cmd.Flags().BoolVar(&o.json, "json", false, "print a line of JSON for each request")
	return cmd
}

func (o *tapOptions) run(cmd *cobra.Command, args []string) error {
	if o.minDuration < 0 {
		return errors.New("--min-duration is negative")
	}
	client, err := o.admin.newClient()
	if err != nil {
		return err
	}
	err = o.stream(cmd, client, url.Values{"service": args, "errors": {strconv.FormatBool(o.errorsOnly)}, "minDuration": {o.minDuration.String()}})
	if cmd.Context().Err() != nil {
		return nil
	}
	return err
}

func (o *tapOptions) stream(cmd *cobra.Command, client adminclient.Client, query url.Values) error {
	ctx, cancel := context.WithCancelCause(cmd.Context())
	defer cancel(nil)
	watchdog := time.AfterFunc(tapReadTimeout, func() { cancel(fmt.Errorf("no response in %v", tapReadTimeout)) })
	defer watchdog.Stop()
	body, err := client.OpenStream(ctx, "tap", query)
	if err != nil {
		return err
	}
	defer body.Close()
	out := cmd.OutOrStdout()
	if !o.json {
		fmt.Fprintf(out, tapRowFormat, "TIME", "STATUS", "DURATION", "SERVICE", "INSTANCE", "ATTEMPTS", "REQUEST")
	}
	decoder := json.NewDecoder(body)
	var droppedCount uint64
	for {
		var line admin.TapLine
		watchdog.Reset(tapReadTimeout)
		if err := decoder.Decode(&line); err != nil {
			return exit.WithCode(fmt.Errorf("lost the connection to the gateway at %s: %w", client.BaseURL.Host, err), exit.Unreachable)
		}
		watchdog.Stop() // Time blocked on stdout does not count towards the timeout.
		if line.Dropped != nil && *line.Dropped > droppedCount {
			warnf(cmd, "%d requests were not shown; narrow the tap with SERVICE, --errors or --min-duration", *line.Dropped-droppedCount)
			droppedCount = *line.Dropped
		}
		if line.Request == nil {
			continue
		}
		if err := o.printRequest(out, line.Request); err != nil {
			return err
		}
	}
}

func (o *tapOptions) printRequest(w io.Writer, r *gateway.AccessRecord) error {
	if o.json {
		return output.PrintJSONLine(w, r)
	}
	status := r.Code
	if status == "" && r.Status != 0 {
		status = strconv.Itoa(r.Status)
	}
	request := strings.TrimSpace(r.Method + " " + r.Host + r.Path + "  " + r.Error)
	cell := func(text string) string { return cmp.Or(output.EscapeControl(text), "-") }
	_, err := fmt.Fprintf(w, tapRowFormat, r.Time.Local().Format(time.TimeOnly+".000"), cell(status), cell(output.FormatMillis(r.Millis)),
		cell(r.Service), cell(r.Instance), fmt.Sprint(r.Attempts), cell(request))
	return err
}
