package top

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/usherlb/usher/internal/cli/output"
)

// Print writes t as tables. gateway is the address for the heading.
func (t Rates) Print(w io.Writer, gateway string) error {
	fmt.Fprintf(w, "%s  %s  view: %s  connections: %d  unrouted/s: %s\n\n",
		gateway, t.Time.Local().Format(time.TimeOnly), output.EscapeControl(output.DescribeView(t.View)), t.Connections, output.FormatRate(t.Unrouted))
	table := output.NewTable(w, "SERVICE", "REQ/S", "ERRORS/S", "P50", "P99", "IN FLIGHT", "INSTANCES")
	for _, s := range t.Services {
		var states []string
		for _, state := range slices.Sorted(maps.Keys(s.States)) {
			states = append(states, fmt.Sprint(s.States[state], " ", state))
		}
		if s.Departed > 0 {
			states = append(states, fmt.Sprint(s.Departed, " departed"))
		}
		table.AddRow(s.Name, output.FormatRate(s.RequestRate), output.FormatRate(s.ErrorRate), output.FormatMillis(s.Recent.P50Ms), output.FormatMillis(s.Recent.P99Ms),
			strconv.Itoa(s.InFlight), cmp.Or(strings.Join(states, ", "), "none"))
	}
	var reasons []string
	for _, s := range t.Services {
		if len(s.Backends) == 0 {
			continue
		}
		table.AddRow()
		table.AddRow(s.Name, "SHARE", "CALLS/S", "FAILS/S", "P50", "P99", "IN FLIGHT", "LOAD", "STATE")
		for _, b := range s.Backends {
			if !slices.Contains(reasons, b.Reason) {
				reasons = append(reasons, b.Reason)
			}
			table.AddRow(b.Address, fmt.Sprintf("%.0f%%", 100*b.Share), output.FormatRate(b.CallRate), output.FormatRate(b.FailureRate),
				output.FormatMillis(b.Recent.P50Ms), output.FormatMillis(b.Recent.P99Ms), strconv.Itoa(b.InFlight), output.FormatCount(b.Load),
				fmt.Sprintf("%s [%d]", b.State, slices.Index(reasons, b.Reason)+1))
		}
	}
	table.AddRow()
	for i, reason := range reasons {
		fmt.Fprintf(table, "[%d] %s\n", i+1, output.WrapText(reason))
	}
	return table.Flush()
}
