package gateway_test

import (
	"bytes"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

// restartFixture is a registry in which the service "site" declares the route "/", and a state directory that
// successive gateways share.
type restartFixture struct {
	t        *testing.T
	zk       *zoo.Client
	proxy    *zootest.Proxy // between gateways and ZooKeeper
	stateDir string
}

func newRestartFixture(t *testing.T) *restartFixture {
	servers := zootest.Start(t)
	reg := testutil.Must(registry.Connect(t.Context(), servers, registry.WithLogger(discardLogger)))
	t.Cleanup(func() { _ = reg.Close() })
	env := &restartFixture{t, reg.Zoo(), zootest.NewProxy(t, servers), filepath.Join(t.TempDir(), "state")}
	env.addService("site", "/")
	return env
}

// addService registers one instance of service, which responds with the service's name, and returns its address.
func (f *restartFixture) addService(service, route string) string {
	addr, _ := startGRPCBackend(f.t, newNamedService(service))
	doc := fmt.Appendf(nil, `{"address":%q,"routes":[%q]}`, addr, route)
	testutil.Must(f.zk.Create(newContext(f.t), "/servers/"+service+"/one", doc, zoo.Ephemeral, zoo.WithParents()))
	return addr
}

func (f *restartFixture) deleteZnode(path string) {
	testutil.RequireNoError(f.t, f.zk.Delete(newContext(f.t), path, zoo.AnyVersion))
}

// startWithoutSnapshot deletes the snapshot first. A gateway that is slow to connect would route to its instances.
func (f *restartFixture) startWithoutSnapshot() *gatewayFixture {
	for _, file := range testutil.Must(filepath.Glob(filepath.Join(f.stateDir, "view-*.json"))) {
		testutil.RequireNoError(f.t, os.Remove(file))
	}
	return f.startWithSnapshot()
}

func (f *restartFixture) startWithSnapshot() *gatewayFixture {
	return startGatewayOn(f.t, gateway.Config{}, f.proxy.Addr(), registry.WithStateDir(f.stateDir))
}

func (f *gatewayFixture) lookupService(target string) string {
	route, _, _ := f.gw.Lookup(testutil.Must(url.Parse(target)), nil)
	return route.Service
}

func TestRestartKeepsTheRoutesOfAServiceWithoutInstances(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	env := newRestartFixture(t)
	assertUnavailable := func(fixture *gatewayFixture) {
		t.Helper()
		_, err := fixture.newGRPCClient().UnaryCall(newContext(t), &testpb.SimpleRequest{})
		assertGRPCStatus(t, err, codes.Unavailable, "usher: service unavailable")
		testutil.RequireNoError(t, fixture.stop())
	}
	env.addService("test", testRoute)
	testutil.RequireNoError(t, env.startWithoutSnapshot().stop())
	env.deleteZnode("/servers/test/one") // while no gateway runs
	assertUnavailable(env.startWithoutSnapshot())
	assertUnavailable(env.startWithoutSnapshot())

	env.proxy.Partition()
	assertUnavailable(env.startWithSnapshot())
	env.proxy.Heal()

	env.deleteZnode("/servers/test")
	assertUnavailable(env.startWithoutSnapshot())

	env.addService("test", "/other/")
	requireServedBy(t, env.startWithoutSnapshot().newGRPCClient(), "site")
}

func TestRoutesAreSavedWhileTheGatewayRuns(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	env := newRestartFixture(t)
	running := env.startWithoutSnapshot()
	const route = "shop.example/caf%E9/100%25/"
	addr := env.addService("test", route)
	testutil.WaitUntil(t, "the route is saved", func() bool {
		saved, _ := running.reg.LoadState("routes")
		return bytes.Contains(saved, []byte(route))
	})
	env.deleteZnode("/servers/test/one")
	testutil.WaitUntil(t, "the instance is removed", func() bool { return !running.gw.Knows("test", addr) })
	assertText(t, env.startWithoutSnapshot().lookupService("http://"+route+"x"), "test")

	files := testutil.Must(filepath.Glob(filepath.Join(env.stateDir, "routes-*.json")))
	if len(files) != 1 || runtime.GOOS != "windows" && testutil.Must(os.Stat(files[0])).Mode().Perm() != 0o600 {
		t.Errorf("files = %q, expected one with mode 0600", files)
	}
}

func TestSavedRoutes(t *testing.T) {
	t.Parallel()
	version1 := func(service, route string, age time.Duration) string {
		return fmt.Sprintf(`{"version":1,"services":{%q:{"seen":%q,"routes":[%q]}}}`, service, time.Now().Add(-age).Format(time.RFC3339), route)
	}
	for name, tt := range map[string]struct{ saved, expected string }{
		"of a service that still exists, at any age": {version1("idle", "/a/", 1000*time.Hour), "idle"},
		"of a service deleted recently":              {version1("deleted", "/a/", time.Minute), "deleted"},
		"of a service deleted long ago":              {version1("deleted", "/a/", 2*time.Hour), "site"},
		"that a live service declares":               {version1("idle", "/", 0), "site"},
		"with an invalid service name":               {version1("../idle", "/a/", 0), "site"},
		"with an invalid route":                      {version1("idle", "/a/?", 0), "site"},
		"truncated":                                  {version1("idle", "/a/", 0)[:40], "site"},
		"of a later format":                          {strings.Replace(version1("idle", "/a/", 0), ":1,", ":2,", 1), "site"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := newRestartFixture(t)
			testutil.Must(env.zk.Create(newContext(t), "/servers/idle", nil, zoo.Persistent))
			first := env.startWithoutSnapshot()
			testutil.RequireNoError(t, first.stop())
			testutil.RequireNoError(t, first.reg.SaveState("routes", []byte(tt.saved)))
			assertText(t, env.startWithoutSnapshot().lookupService("http://any/a/b"), tt.expected)
		})
	}
}

func TestRestartAssignsConflictingRouteToOlderService(t *testing.T) {
	t.Parallel()
	env := newRestartFixture(t)
	env.addService("older", "/a/")
	env.addService("newer", "/a/")
	for range 2 {
		fixture := env.startWithoutSnapshot()
		assertText(t, fixture.lookupService("http://any/a/b"), "older")
		testutil.RequireNoError(t, fixture.stop())
	}
}
