package gateway_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/zoo"
)

func TestRemovedServiceLosesItsRoutes(t *testing.T) {
	t.Parallel()
	env := newRestartFixture(t)
	env.addService("test", "/a/")
	running := startGatewayOn(t, gateway.Config{}, env.proxy.Addr())
	testutil.RequireNoError(t, env.startWithoutSnapshot().stop())
	if err := running.reg.RemoveService(newContext(t), "test"); !errors.Is(err, zoo.ErrNotEmpty) {
		t.Errorf("removing a service that has an instance: %v", err)
	}
	env.deleteZnode("/servers/test/one")
	testutil.RequireNoError(t, running.reg.RemoveService(newContext(t), "test"))
	restarted := env.startWithoutSnapshot()
	for _, fixture := range []*gatewayFixture{running, restarted} {
		testutil.WaitUntil(t, "the route is dropped", func() bool { return fixture.lookupService("http://any/a/") == "site" })
	}

	address := env.addService("test", "/a/")
	testutil.WaitUntil(t, "the service is registered again", func() bool { return running.gw.Knows("test", address) })
	env.deleteZnode("/servers/test/one")
	testutil.WaitUntil(t, "its instance has expired", func() bool { return !running.gw.Knows("test", address) })
	assertText(t, running.lookupService("http://any/a/"), "test")
}

func TestGatewaysKeepSeparateSavedRoutes(t *testing.T) {
	t.Parallel()
	env := newRestartFixture(t)
	startNamed := func(stateName string) *gatewayFixture {
		fixture := startGatewayOn(t, gateway.Config{StateName: stateName}, env.proxy.Addr(), registry.WithStateDir(env.stateDir))
		testutil.WaitUntil(t, "the view is live", func() bool { return fixture.gw.Stats().SnapshotAge == 0 })
		return fixture
	}
	env.addService("legacy", "/legacy/")
	testutil.RequireNoError(t, startNamed("").stop())
	env.deleteZnode("/servers/legacy/one")

	testutil.RequireNoError(t, startNamed("[::1]:8081").stop())
	env.addService("test", "/a/")
	testutil.RequireNoError(t, startNamed(":8080").stop())
	env.deleteZnode("/servers/test/one")
	for _, snapshot := range testutil.Must(filepath.Glob(filepath.Join(env.stateDir, "view-*.json"))) {
		testutil.RequireNoError(t, os.Remove(snapshot))
	}
	other := startNamed("[::1]:8081")
	assertText(t, other.lookupService("http://any/a/"), "site")
	testutil.RequireNoError(t, other.stop())

	restarted := startNamed(":8080")
	assertText(t, restarted.lookupService("http://any/a/"), "test")
	assertText(t, restarted.lookupService("http://any/legacy/"), "legacy")
}
