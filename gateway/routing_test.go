package gateway_test

import (
	"net/http"
	"net/url"
	"slices"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/stats"
	"github.com/usherlb/usher/zoo"
)

func (f *gatewayFixture) addNamedGRPCBackend(service, name string, routes ...string) (*registry.Registration, string) {
	addr, _ := startGRPCBackend(f.t, newNamedService(name))
	return f.register(registry.Instance{Service: service, Address: addr, Routes: routes}), addr
}

func TestRouteReachesOnlyInstancesThatDeclareIt(t *testing.T) {
	t.Parallel()
	fixture := startGateway(t, gateway.Config{})
	fixture.addNamedGRPCBackend("test", "declares", testRoute)
	fixture.addNamedGRPCBackend("test", "another route", "/other/")
	fixture.addNamedGRPCBackend("test", "no route")
	fixture.addNamedGRPCBackend("hosted", "by host", "api.example.com/")
	requireServedBy(t, fixture.newGRPCClient(), "declares")
	requireServedBy(t, fixture.newGRPCClient(grpc.WithAuthority("API.example.com:443")), "by host")
	if endpoints := fixture.getServiceStats("test").Endpoints; len(endpoints) != 1 {
		t.Errorf("dialled %v for one route", endpoints)
	}
}

func TestActiveServiceKeepsConflictingRoute(t *testing.T) {
	t.Parallel()
	fixture := startGateway(t, gateway.Config{})
	fixture.addNamedGRPCBackend("older", "unrelated", "/other/")
	active, addr := fixture.addNamedGRPCBackend("active", "active", testRoute)
	fixture.addNamedGRPCBackend("older", "shadowed", testRoute)
	client := fixture.newGRPCClient()
	requireServedBy(t, client, "active")
	expected := []stats.RouteConflict{{Route: testRoute, ActiveService: "active", ShadowedService: "older"}}
	if actual := fixture.gw.Stats().Conflicts; !slices.Equal(actual, expected) {
		t.Errorf("conflicts = %v", actual)
	}

	fixture.deregister(active, "active", addr)
	requireServedBy(t, client, "shadowed")
	if actual := fixture.gw.Stats().Conflicts; len(actual) != 0 {
		t.Errorf("conflicts = %v", actual)
	}
}

func TestWithdrawnRouteIsRemoved(t *testing.T) {
	t.Parallel()
	fixture := startGateway(t, gateway.Config{})
	r, addr := fixture.addNamedGRPCBackend("test", "one", testRoute)
	client := fixture.newGRPCClient()
	requireServedBy(t, client, "one")
	testutil.RequireNoError(t, r.Update(registry.Instance{Service: "test", Address: addr, Routes: []string{"/other/"}}))
	var err error
	testutil.WaitUntil(t, "the route is withdrawn", func() bool {
		_, err = client.UnaryCall(newContext(t), &testpb.SimpleRequest{})
		return fixture.gw.Stats().Unrouted > 0
	})
	assertGRPCStatus(t, err, codes.Unimplemented, "no route")
}

func TestClientProbesAreNotForwarded(t *testing.T) {
	t.Parallel()
	fixture := startGateway(t, gateway.Config{})
	fixture.addNamedGRPCBackend("test", "one", "/")
	err := dialGRPC(t, fixture.addr).Invoke(newContext(t), "/usher.v1.Load/Probe", &testpb.Empty{}, &testpb.Empty{})
	assertGRPCStatus(t, err, codes.Unimplemented, "usher: no route")
}

func TestExpiredInstanceServesUntilItsAddressIsReused(t *testing.T) {
	t.Parallel()
	fixture := startGateway(t, gateway.Config{})
	addr, _ := startGRPCBackend(t, newNamedService("expired"))
	node := testutil.Must(fixture.reg.Zoo().Create(newContext(t), "/servers/test/one",
		[]byte(`{"address":"`+addr+`","routes":["`+testRoute+`"]}`), zoo.Ephemeral, zoo.WithParents()))
	testutil.WaitUntil(t, "the instance is listed", func() bool { return fixture.gw.Knows("test", addr) })
	testutil.RequireNoError(t, fixture.reg.Zoo().Delete(newContext(t), node, zoo.AnyVersion))
	testutil.WaitUntil(t, "the instance has expired", func() bool { return !fixture.gw.Knows("test", addr) })
	client := fixture.newGRPCClient()
	requireServedBy(t, client, "expired")

	fixture.register(registry.Instance{Service: "other", Address: addr, Routes: []string{"/other/"}})
	_, err := client.UnaryCall(newContext(t), &testpb.SimpleRequest{})
	assertGRPCStatus(t, err, codes.Unavailable, "usher: service unavailable")
}

func TestLookupAndEndpointStatuses(t *testing.T) {
	t.Parallel()
	fixture, backend := startShopGateway(t, nil, http.NotFound)
	route, target, err := fixture.gw.Lookup(testutil.Must(url.Parse("http://any/shop/cart?id=1")), nil)
	if err != nil || route.Pattern() != "/shop/" || target != "/cart?id=1" || len(fixture.gw.Routes()) != 1 {
		t.Errorf("Lookup = %+v, %q, %v", route, target, err)
	}
	if _, _, err := fixture.gw.Lookup(testutil.Must(url.Parse("/shop/../admin")), nil); err == nil {
		t.Error("Lookup accepted a path with a dot segment")
	}
	if _, all := fixture.gw.EndpointStatuses("shop"); len(all) != 1 || all[0].Address != backend || all[0].State != "unused" {
		t.Errorf("EndpointStatuses = %+v", all)
	}
}
