package registry

import (
	"context"
	"log/slog"
	"slices"
	"testing"

	"go.uber.org/goleak"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func connectClient(t *testing.T, servers string, opts ...Option) *Client {
	t.Helper()
	defaults := []Option{WithLogger(slog.New(slog.DiscardHandler)), WithStateDir("")}
	c, err := Connect(t.Context(), servers, append(defaults, opts...)...)
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func registerInstance(t *testing.T, c *Client, service, address string, opts ...RegisterOption) *Registration {
	t.Helper()
	r, err := c.Register(Instance{Service: service, Address: address}, opts...)
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, r.Wait(t.Context()))
	return r
}

// createNode creates a persistent znode directly, without this package's validation.
func createNode(t *testing.T, c *Client, path, data string) {
	t.Helper()
	_, err := c.Zoo().Create(t.Context(), path, []byte(data), zoo.Persistent, zoo.WithParents())
	testutil.RequireNoError(t, err)
}

func newNativeKey(service string) watchKey { return watchKey{nativeLayout{}, nativeID, service} }

func startWatcher(t *testing.T, c *Client, service string) *Watcher {
	t.Helper()
	w, err := c.Watch(service)
	testutil.RequireNoError(t, err)
	return w
}

// waitForNext calls next until accept returns true for its result.
func waitForNext[T any](t *testing.T, next func(context.Context, *T) (*T, error), accept func(*T) bool) *T {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testutil.Timeout)
	defer cancel()
	var last *T
	for {
		value, err := next(ctx, last)
		if err != nil {
			t.Fatalf("%v; last value %+v", err, last)
		}
		last = value
		if accept(value) {
			return value
		}
	}
}

func hasAddresses(addresses ...string) func(*View) bool {
	return func(v *View) bool {
		return v != nil && slices.EqualFunc(v.Instances, addresses, func(i Instance, a string) bool { return i.Address == a })
	}
}

func withLogRecorder(recorder *testutil.LogRecorder) Option { return WithLogger(recorder.NewLogger()) }
