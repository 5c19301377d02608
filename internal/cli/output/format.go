package output

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/usherlb/usher/internal/admin"
)

// WrapText escapes text, and breaks it into indented lines that fit 80 columns.
func WrapText(text string) string {
	const width = 74
	var lines []string
	for word := range strings.FieldsSeq(EscapeControl(text)) {
		if last := len(lines) - 1; last >= 0 && len(lines[last])+len(word) < width {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return strings.Join(lines, "\n    ")
}

// FormatCount returns *n in decimal, or "" if n is nil.
func FormatCount(n *int) string {
	if n == nil {
		return ""
	}
	return strconv.Itoa(*n)
}

// DescribeView returns the state of v, with its age unless that is 0.
func DescribeView(v admin.View) string {
	if v.AgeSeconds == 0 {
		return string(v.State)
	}
	return fmt.Sprintf("%s, %.0fs old", v.State, v.AgeSeconds)
}

// FormatRate formats n with one decimal if it is between 0 and 10, and otherwise with none.
func FormatRate(n float64) string {
	if n > 0 && n < 10 {
		return fmt.Sprintf("%.1f", n)
	}
	return fmt.Sprintf("%.0f", n)
}

// FormatMillis formats a duration in milliseconds, or returns "" for 0.
func FormatMillis(ms float64) string {
	if ms == 0 {
		return ""
	}
	return FormatRate(ms) + "ms"
}

// Pluralize returns n followed by noun, with the suffix "s" unless n is 1.
func Pluralize(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
