package gateway_test

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/usherlb/usher/internal/testutil"
)

// jsonLogRecorder records the JSON lines of a logger or an access log.
type jsonLogRecorder struct{ testutil.LogRecorder }

func (l *jsonLogRecorder) newLogger() *slog.Logger { return slog.New(slog.NewJSONHandler(l, nil)) }

// findLines returns the lines that contain text.
func (l *jsonLogRecorder) findLines(text string) (lines []string) {
	for line := range strings.Lines(l.String()) {
		if strings.Contains(line, text) {
			lines = append(lines, line)
		}
	}
	return lines
}

// waitForLine returns the first line that contains text.
func (l *jsonLogRecorder) waitForLine(t testing.TB, text string) string {
	t.Helper()
	l.WaitForText(t, text)
	return l.findLines(text)[0]
}
