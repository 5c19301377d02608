package stats

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// Table is rows of plain text, of which the first is the header. Later rows may be shorter.
type Table [][]string

// Cells wider than this, such as error messages, do not widen their column.
const maxPadding = 32

var cellEscaper = strings.NewReplacer("|", `\|`, "<", `\<`, `\`, `\\`, "\n", " ", "\r", " ")

// String returns the table as Markdown, padded so that it also reads well in a terminal.
func (t Table) String() string {
	widths := make([]int, len(t[0]))
	for _, row := range t {
		for i, cell := range row {
			if n := utf8.RuneCountInString(cell); n <= maxPadding {
				widths[i] = max(widths[i], n)
			}
		}
	}
	separator := make([]string, len(widths))
	for i, width := range widths {
		separator[i] = strings.Repeat("-", max(width, 1))
	}

	var b strings.Builder
	for _, row := range slices.Concat(t[:1], Table{separator}, t[1:]) {
		for i, cell := range row {
			cell = cellEscaper.Replace(cell)
			b.WriteString("| " + cell + strings.Repeat(" ", max(widths[i]-utf8.RuneCountInString(cell), 0)+1))
		}
		b.WriteString("|\n")
	}
	return b.String()
}
