package cli

import (
	"fmt"
	"io"
	"math"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/admin"
	"github.com/usherlb/usher/internal/cli/adminclient"
	"github.com/usherlb/usher/internal/cli/output"
)

const eventPollInterval = 500 * time.Millisecond

type eventsOptions struct {
	admin        adminOptions
	follow, json bool
}

func newEventsCommand() *cobra.Command {
	var o eventsOptions
	cmd := &cobra.Command{
		Use:   "events [SERVICE]",
		Short: "Show what has happened at a gateway",
		Long: `Show a running gateway's event history, oldest first: joins, exits, expiries, ejections,
settings changes, route conflicts, reloads and ZooKeeper outages.`,
		Example: `  usher events
  usher events orders --follow
  usher events --json | jq 'select(.warning)'`,
		Args:              cobra.MaximumNArgs(1),
		RunE:              o.run,
		ValidArgsFunction: o.admin.completeService,
	}
	o.admin.addFlags(cmd)
	cmd.Flags().BoolVarP(&o.follow, "follow", "f", false, "keep printing new events until interrupted")
	cmd.Flags().BoolVar(&o.json, "json", false, "print a line of JSON for each event")
	return cmd
}

func (o *eventsOptions) run(cmd *cobra.Command, args []string) error {
	client, err := o.admin.newClient()
	if err != nil {
		return err
	}
	ctx := cmd.Context()
	query := url.Values{"service": args, "limit": {strconv.Itoa(math.MaxInt32)}}
	page, err := client.GetJSON[admin.Events](ctx, "events", query)
	if err != nil {
		return err
	}
	if len(args) == 1 && !containsServiceEvent(page.Events) {
		warnf(cmd, "the gateway has no events of service %q", strings.TrimSpace(args[0]))
	}
	for {
		if err := o.printEvents(cmd.OutOrStdout(), page.Events); err != nil || !o.follow {
			return err
		}
		query.Set("after", strconv.FormatUint(page.LastID, 10))
		page = pollEvents(cmd, client, query)
		if ctx.Err() != nil {
			return nil
		}
	}
}

func containsServiceEvent(events []gateway.Event) bool {
	for _, event := range events {
		if event.Service != "" {
			return true
		}
	}
	return false
}

// pollEvents retries until the gateway responds or the command is interrupted.
func pollEvents(cmd *cobra.Command, client adminclient.Client, query url.Values) admin.Events {
	ctx := cmd.Context()
	for hasWarned := false; ; hasWarned = true {
		select {
		case <-ctx.Done():
			return admin.Events{}
		case <-time.After(eventPollInterval):
		}
		page, err := client.GetJSON[admin.Events](ctx, "events", query)
		if err == nil || ctx.Err() != nil {
			return page
		}
		if !hasWarned {
			warnf(cmd, "%v; retrying", err)
		}
	}
}

func (o *eventsOptions) printEvents(w io.Writer, events []gateway.Event) error {
	for _, event := range events {
		if err := o.printEvent(w, event); err != nil {
			return err
		}
	}
	return nil
}

func (o *eventsOptions) printEvent(w io.Writer, event gateway.Event) error {
	if o.json {
		return output.PrintJSONLine(w, event)
	}
	message := event.Message
	if event.Service != "" {
		message = event.Service + ": " + message
	}
	_, err := fmt.Fprintf(w, "%s  %-13s  %s\n", event.Time.Local().Format(time.DateTime), output.EscapeControl(string(event.Kind)), output.EscapeControl(message))
	return err
}
