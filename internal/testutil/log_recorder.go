package testutil

import (
	"log/slog"
	"strings"
	"sync"
	"testing"
)

// LogRecorder collects text from concurrent writers. The zero value is ready for use.
type LogRecorder struct {
	mu   sync.Mutex
	text strings.Builder
}

// Write implements io.Writer.
func (r *LogRecorder) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.text.Write(p)
}

// String returns the text written so far.
func (r *LogRecorder) String() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.text.String()
}

// NewLogger returns a logger that writes to r in slog's text format.
func (r *LogRecorder) NewLogger() *slog.Logger { return slog.New(slog.NewTextHandler(r, nil)) }

// WaitForText waits until the text contains substring.
func (r *LogRecorder) WaitForText(t testing.TB, substring string) {
	t.Helper()
	WaitUntil(t, "the log contains "+substring, func() bool { return strings.Contains(r.String(), substring) })
}
