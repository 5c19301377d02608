package coord_test

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo"
)

const (
	// sessionTimeout is short enough for a test to wait for expiry, and long enough for a loaded machine.
	sessionTimeout = 3 * time.Second
	// longSessionTimeout is for tests in which no session may expire.
	longSessionTimeout = 40 * time.Second
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newTestContext(t testing.TB) context.Context { return testutil.NewContext(t, testutil.Timeout) }

// connect returns a connected client that closes with the test.
func connect(t testing.TB, servers string) *zoo.Client {
	t.Helper()
	return connectWithTimeout(t, servers, sessionTimeout)
}

func connectWithTimeout(t testing.TB, servers string, timeout time.Duration) *zoo.Client {
	t.Helper()
	z, err := zoo.Connect(servers, zoo.Config{SessionTimeout: timeout, Logger: slog.New(slog.NewTextHandler(t.Output(), nil))})
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { z.Close() })
	testutil.WaitUntil(t, "a connection", func() bool {
		status, _ := z.Status()
		return status.State == zoo.Connected
	})
	return z
}
