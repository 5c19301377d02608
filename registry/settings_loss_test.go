package registry

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

const drainedAddress, otherAddress = "127.0.0.1:1", "127.0.0.1:2"

var withShortSession = WithSessionTimeout(time.Second)

func drainAddress(t *testing.T, c *Client, address string) Settings {
	t.Helper()
	settings, err := c.UpdateSettings(t.Context(), "orders", func(s *Settings) error {
		s.Drained = append(s.Drained, address)
		return nil
	})
	testutil.RequireNoError(t, err)
	return settings
}

func isDrained(v *View) bool { return v != nil && slices.Contains(v.Settings.Drained, drainedAddress) }

func reportsLostSettings(v *View) bool {
	return v != nil && errors.Is(errors.Join(v.Problems...), ErrSettingsLost)
}

// waitForDrainedInstance waits until the view lists only address, and fails if any view lacks the drain.
func waitForDrainedInstance(t *testing.T, w *Watcher, address string) *View {
	t.Helper()
	return waitForNext(t, w.Next, func(v *View) bool {
		if !isDrained(v) {
			t.Fatalf("the drain is gone from %+v", v)
		}
		return hasAddresses(address)(v) && v.Restored.IsZero()
	})
}

func TestSettingsSurviveDataLoss(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	server, stateDir := zootest.StartServer(t), t.TempDir()
	client := connectClient(t, server.Addr(), WithStateDir(stateDir), withShortSession)
	drainAddress(t, client, drainedAddress)
	watcher := startWatcher(t, client, "orders")
	catalogWatcher, err := connectClient(t, server.Addr(), withShortSession).WatchAll()
	testutil.RequireNoError(t, err)
	waitForNext(t, watcher.Next, isDrained)
	waitForNext(t, catalogWatcher.Next, func(c *Catalog) bool { return isDrained(c.Services["orders"]) })

	server.Wipe()
	waitForNext(t, catalogWatcher.Next, func(c *Catalog) bool { return c.Services["orders"] == nil })
	provider := connectClient(t, server.Addr())
	registerInstance(t, provider, "orders", drainedAddress)
	view := waitForDrainedInstance(t, watcher, drainedAddress)
	catalog := waitForNext(t, catalogWatcher.Next, func(c *Catalog) bool { return hasAddresses(drainedAddress)(c.Services["orders"]) })
	for _, view := range []*View{view, catalog.Services["orders"]} {
		if !isDrained(view) || !reportsLostSettings(view) {
			t.Fatalf("view = %+v, expected the drain and ErrSettingsLost", view)
		}
	}

	for range 2 { // Each restart reads the snapshot of the run before.
		testutil.RequireNoError(t, client.Close())
		client = connectClient(t, server.Addr(), WithStateDir(stateDir))
		watcher = startWatcher(t, client, "orders")
		if view := waitForDrainedInstance(t, watcher, drainedAddress); !reportsLostSettings(view) {
			t.Fatalf("view after a restart = %+v, expected ErrSettingsLost", view)
		}
	}

	_, err = provider.UpdateSettings(t.Context(), "orders", func(*Settings) error { return nil })
	testutil.RequireNoError(t, err)
	waitForNext(t, watcher.Next, func(v *View) bool { return !isDrained(v) && !reportsLostSettings(v) })
}

func TestSnapshotKeepsSettingsOfLostService(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	server, stateDir := zootest.StartServer(t), t.TempDir()
	client := connectClient(t, server.Addr(), WithStateDir(stateDir), withShortSession)
	drainAddress(t, client, drainedAddress)
	watcher, err := client.WatchAll()
	testutil.RequireNoError(t, err)
	waitForNext(t, watcher.Next, func(c *Catalog) bool { return isDrained(c.Services["orders"]) })
	server.Wipe()
	waitForNext(t, watcher.Next, func(c *Catalog) bool { return len(c.Services) == 0 })
	testutil.RequireNoError(t, client.Close())

	client = connectClient(t, server.Addr(), WithStateDir(stateDir))
	watcher, err = client.WatchAll()
	testutil.RequireNoError(t, err)
	registerInstance(t, client, "orders", drainedAddress)
	waitForNext(t, watcher.Next, func(c *Catalog) bool { return reportsLostSettings(c.Services["orders"]) })
	settings := drainAddress(t, client, otherAddress)
	if !slices.Equal(settings.Drained, []string{drainedAddress, otherAddress}) {
		t.Errorf("drained = %v after an edit, expected the kept address too", settings.Drained)
	}
}

func TestDeliberateRemovalOfSettingsIsNotDataLoss(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	for name, remove := range map[string]func(*Client) error{
		"deleted znode": func(c *Client) error { return c.Zoo().DeleteTree(t.Context(), "/servers/orders") },
		"emptied data": func(c *Client) error {
			_, err := c.Zoo().Set(t.Context(), "/servers/orders", nil, zoo.AnyVersion)
			return err
		},
	} {
		servers, stateDir := zootest.Start(t), t.TempDir()
		operator, stopped := connectClient(t, servers), connectClient(t, servers, WithStateDir(stateDir))
		drainAddress(t, operator, drainedAddress)
		waitForNext(t, startWatcher(t, stopped, "orders").Next, isDrained)
		testutil.RequireNoError(t, stopped.Close())
		running := startWatcher(t, connectClient(t, servers), "orders")
		waitForNext(t, running.Next, isDrained)

		testutil.RequireNoError(t, remove(operator))
		registerInstance(t, operator, "orders", drainedAddress)
		for _, watcher := range []*Watcher{running, startWatcher(t, connectClient(t, servers, WithStateDir(stateDir)), "orders")} {
			if view := waitForNext(t, watcher.Next, hasAddresses(drainedAddress)); isDrained(view) || len(view.Problems) > 0 {
				t.Errorf("%s: view = %+v, expected default settings", name, view)
			}
		}
	}
}

func TestViewRepairsLostEvents(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	servers := zootest.Start(t)
	proxy, provider := zootest.NewProxy(t, servers), connectClient(t, servers)
	proxy.DropEvents(true)
	watcher, err := connectClient(t, proxy.Addr(), func(o *options) { o.zoo.ResyncInterval = 100 * time.Millisecond }).WatchAll()
	testutil.RequireNoError(t, err)
	waitForNext(t, watcher.Next, func(*Catalog) bool { return true })
	registerInstance(t, provider, "orders", drainedAddress)
	waitForNext(t, watcher.Next, func(c *Catalog) bool { return hasAddresses(drainedAddress)(c.Services["orders"]) })
	registerInstance(t, provider, "orders", otherAddress)
	waitForNext(t, watcher.Next, func(c *Catalog) bool { return hasAddresses(drainedAddress, otherAddress)(c.Services["orders"]) })
	drainAddress(t, provider, drainedAddress)
	waitForNext(t, watcher.Next, func(c *Catalog) bool { return isDrained(c.Services["orders"]) })
	if proxy.DroppedEventCount() == 0 {
		t.Error("the proxy dropped no event")
	}
}
