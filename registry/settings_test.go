package registry

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

func newDrainEdit(address string) func(*Settings) error {
	return func(s *Settings) error {
		s.Drained = append(s.Drained, address)
		return nil
	}
}

func overwriteSettings(t *testing.T, c *Client, data string) {
	t.Helper()
	_, err := c.Zoo().Set(t.Context(), "/servers/s", []byte(data), zoo.AnyVersion)
	testutil.RequireNoError(t, err)
}

func readFirstView(t *testing.T, c *Client) *View {
	t.Helper()
	return waitForNext(t, startWatcher(t, c, "s").Next, func(*View) bool { return true })
}

func TestSettingsApplyBeforeAndAfterRegistration(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	servers := zootest.Start(t)
	admin, early := connectClient(t, servers), startWatcher(t, connectClient(t, servers), "s")
	waitForNext(t, early.Next, hasAddresses())
	_, err := admin.UpdateSettings(t.Context(), " s ", newDrainEdit("LocalHost:1"))
	testutil.RequireNoError(t, err)
	for range 2 {
		server := connectClient(t, servers)
		registerInstance(t, server, "s", "localhost:1")
		for _, view := range []*View{waitForNext(t, early.Next, hasAddresses("localhost:1")), readFirstView(t, connectClient(t, servers))} {
			if !hasAddresses("localhost:1")(view) || !slices.Equal(view.Settings.Drained, []string{"localhost:1"}) {
				t.Fatalf("saw %+v", view)
			}
		}
		testutil.RequireNoError(t, server.Close())
		waitForNext(t, early.Next, hasAddresses())
	}
	testutil.RequireNoError(t, admin.Zoo().DeleteTree(t.Context(), "/servers/s"))
	waitForNext(t, early.Next, func(v *View) bool { return v.Settings.Drained == nil })
}

func TestSettingsWatchSurvivesDisconnectAndExpiry(t *testing.T) {
	t.Parallel()
	servers := zootest.Start(t)
	proxy := zootest.NewProxy(t, servers)
	admin, w := connectClient(t, servers), startWatcher(t, connectClient(t, proxy.Addr()), "s")
	for i, injectFault := range []func(){func() {}, proxy.Cut, proxy.Expire, func() {}} {
		injectFault()
		_, err := admin.UpdateSettings(t.Context(), "s", newDrainEdit(fmt.Sprint("localhost:", i+1)))
		testutil.RequireNoError(t, err)
		waitForNext(t, w.Next, func(v *View) bool { return len(v.Settings.Drained) == i+1 })
	}
}

func TestSettingsDoNotQueueBehindCounters(t *testing.T) {
	t.Parallel()
	c := connectClient(t, zootest.Start(t))
	createNode(t, c, "/servers/s", "")
	var creates, changes []zoo.Op
	for i := range 1000 {
		path := fmt.Sprint("/servers/s/", i)
		creates = append(creates, zoo.CreateOp(path, fmt.Appendf(nil, `{"address":"localhost:%d"}`, i+1), zoo.Persistent))
		changes = append(changes, zoo.SetOp(path, fmt.Appendf(nil, `{"address":"localhost:%d","load":1}`, i+1), zoo.AnyVersion))
	}
	_, err := c.Zoo().Multi(t.Context(), creates...)
	testutil.RequireNoError(t, err)
	readFirstView(t, c)
	_, err = c.Zoo().Multi(t.Context(), append(changes, zoo.SetOp("/servers/s", []byte(`{"policy":"random"}`), zoo.AnyVersion))...)
	testutil.RequireNoError(t, err)
	view := waitForNext(t, startWatcher(t, c, "s").Next, func(v *View) bool { return v.Settings.Policy == PolicyRandom })
	if !slices.ContainsFunc(view.Instances, func(inst Instance) bool { return inst.Load == nil }) {
		t.Error("the settings waited for every counter")
	}
}

func TestInvalidSettingsKeepLastValidOnes(t *testing.T) {
	t.Parallel()
	servers, dir := zootest.Start(t), t.TempDir()
	admin, running := connectClient(t, servers), connectClient(t, servers, WithStateDir(dir))
	valid, err := admin.ReplaceSettings(t.Context(), "s", Settings{Policy: PolicyRandom, Drained: []string{"localhost:1"}})
	testutil.RequireNoError(t, err)
	w := startWatcher(t, running, "s")
	readFirstView(t, running)
	reportsBadSettings := func(v *View) bool { return len(v.Problems) == 1 && errors.Is(v.Problems[0], ErrBadSettings) }

	for _, invalid := range []string{`{"policy":`, `{"policy":"fastest","drained":["localhost:1","nonsense"]}`} {
		overwriteSettings(t, admin, invalid)
		if view := waitForNext(t, w.Next, reportsBadSettings); !reflect.DeepEqual(view.Settings, valid) {
			t.Errorf("after %s, settings are %+v", invalid, view.Settings)
		}
		if _, err := admin.UpdateSettings(t.Context(), "s", newDrainEdit("localhost:2")); !errors.Is(err, ErrBadSettings) {
			t.Errorf("an update of %s gave %v", invalid, err)
		}
	}
	testutil.RequireNoError(t, running.Close())
	if view := readFirstView(t, connectClient(t, servers)); !reportsBadSettings(view) || !reflect.DeepEqual(view.Settings, Settings{Drained: valid.Drained}) {
		t.Errorf("a new client saw %+v", view)
	}
	restarted := connectClient(t, servers, WithStateDir(dir))
	if view := readFirstView(t, restarted); !reportsBadSettings(view) || !reflect.DeepEqual(view.Settings, valid) {
		t.Errorf("a restarted client saw %+v", view)
	}

	_, err = admin.ReplaceSettings(t.Context(), "s", Settings{})
	testutil.RequireNoError(t, err)
	waitForNext(t, startWatcher(t, restarted, "s").Next, func(v *View) bool { return v.Problems == nil && reflect.DeepEqual(v.Settings, Settings{}) })
}

func TestUpdateSettingsKeepsConcurrentEditsAndUnknownFields(t *testing.T) {
	t.Parallel()
	c := connectClient(t, zootest.Start(t))
	createNode(t, c, "/servers/s", "\ufeff"+`{"Policy":"random","later":{"n":12345678901234567890},"Split":[{"match":{"v":"2"},"percent":5,"note":"n"}]}`)
	var writers sync.WaitGroup
	for i := range 4 {
		writers.Go(func() {
			if _, err := c.UpdateSettings(t.Context(), "s", func(s *Settings) error {
				s.Policy = ""
				return newDrainEdit(fmt.Sprint("h:", i+1))(s)
			}); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	if _, err := c.UpdateSettings(t.Context(), "s", newDrainEdit("no port")); err == nil || errors.Is(err, ErrBadSettings) {
		t.Errorf("a bad address gave %v", err)
	}
	data, _, err := c.Zoo().Get(t.Context(), "/servers/s")
	testutil.RequireNoError(t, err)
	const expected = `{"drained":["h:1","h:2","h:3","h:4"],"later":{"n":12345678901234567890},"split":[{"match":{"v":"2"},"percent":5,"note":"n"}]}`
	if string(data) != expected {
		t.Errorf("stored %s", data)
	}
}

func TestSnapshotKeepsSettings(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	servers, dir := zootest.Start(t), t.TempDir()
	proxy := zootest.NewProxy(t, servers)
	createNode(t, connectClient(t, servers), "/servers/s", "")
	before := connectClient(t, proxy.Addr(), WithStateDir(dir))
	readFirstView(t, before)
	expected, err := before.UpdateSettings(t.Context(), "s", newDrainEdit("localhost:1"))
	testutil.RequireNoError(t, err)
	testutil.WaitUntil(t, "the settings are saved", func() bool {
		views, _, _ := newSnapshotFile(dir, before.Zoo().Ensemble(), newNativeKey("s")).read(time.Now())
		return views["s"] != nil && views["s"].Settings.Drained != nil
	})
	testutil.RequireNoError(t, before.Close())
	proxy.Partition()
	defer proxy.Heal()
	if view := readFirstView(t, connectClient(t, proxy.Addr(), WithStateDir(dir))); view.Restored.IsZero() || !reflect.DeepEqual(view.Settings, expected) {
		t.Errorf("restored %+v", view)
	}
}

func TestZoneIsDeinjectFaultLabel(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Setenv("USHER_ZONE", " a\r\n")
	servers := zootest.Start(t)
	if zone := connectClient(t, servers, WithZone("")).Zone(); zone != "" {
		t.Errorf("the environment overrode the option: %q", zone)
	}
	c := connectClient(t, servers)
	r, w := registerInstance(t, c, "s", "localhost:1"), startWatcher(t, c, "s")
	waitForLabels := func(expected map[string]string) {
		t.Helper()
		waitForNext(t, w.Next, func(v *View) bool {
			return len(v.Instances) == 1 && reflect.DeepEqual(v.Instances[0].Metadata, expected)
		})
	}
	waitForLabels(map[string]string{"zone": "a"})
	testutil.RequireNoError(t, r.Update(Instance{Address: "localhost:1", Metadata: map[string]string{"zone": "b"}}))
	waitForLabels(map[string]string{"zone": "b"})
	testutil.RequireNoError(t, r.Update(Instance{Address: "localhost:1", Metadata: map[string]string{"v": "2"}}))
	waitForLabels(map[string]string{"zone": "a", "v": "2"})
}
