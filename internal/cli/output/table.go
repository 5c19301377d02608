package output

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
)

// Table aligns rows of untrusted text in columns. Flush writes them.
type Table struct{ *tabwriter.Writer }

// NewTable returns a table that writes to w, with heading as its first row.
func NewTable(w io.Writer, heading ...string) Table {
	t := Table{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)}
	t.AddRow(heading...)
	return t
}

// AddRow escapes cells and appends them as a row. An empty cell becomes "-".
func (t Table) AddRow(cells ...string) {
	shown := make([]string, len(cells))
	for i, cell := range cells {
		shown[i] = cmp.Or(EscapeControl(cell), "-")
	}
	fmt.Fprintln(t, strings.Join(shown, "\t"))
}
