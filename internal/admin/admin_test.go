package admin_test

import (
	"context"
	"fmt"
	"net"
	"reflect"
	"strings"
	"testing"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/admin"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestAccess(t *testing.T) {
	t.Parallel()
	s := startReadyGateway(t, gateway.Config{})
	change := fmt.Sprintf(`{"address": %q}`, s.registerBackend("orders", nil, "/orders"))
	local, tokenless, public, publicTokenless := s.startAdmin(token, false), s.startAdmin("", false), s.startAdmin(token, true), s.startAdmin("", true)

	for _, path := range []string{"/metrics", "/sd", "/api/overview", "/api/services/orders", "/api/routes", "/api/route?url=/orders"} {
		expectResponse(t, 200, "orders", local+path, "")
		expectResponse(t, 200, "orders", tokenless+path, "", "Host: LocalHost:9901")
		expectResponse(t, 200, "orders", tokenless+path, "", "Host: [::1]:9901")
		expectResponse(t, 401, "token", local+path, "", "Host: localhost.rebound.test")
		expectResponse(t, 403, "token", tokenless+path, "", "Host: 127.0.0.1.rebound.test")
		expectResponse(t, 200, "orders", local+path, "", "Host: proxy.test", bearer)
		expectResponse(t, 403, "other sites", local+path, "", "Sec-Fetch-Site: same-site")
		expectResponse(t, 401, "token", public+path, "")
		expectResponse(t, 401, "wrong", public+path, "", bearer+"x")
		expectResponse(t, 200, "orders", public+path, "", bearer)
		expectResponse(t, 403, "USHER_ADMIN_TOKEN", publicTokenless+path, "", "Authorization: Bearer ")
	}
	for _, action := range []string{"drain", "undrain", "weight"} {
		path := "/api/services/orders/" + action
		expectResponse(t, 401, "token", local+path, change)
		expectResponse(t, 401, "wrong", local+path, change, "Authorization: Bearer guess")
		expectResponse(t, 403, "--admin-token-file", tokenless+path, change, bearer)
		expectResponse(t, 405, "", local+path, "", bearer)
		expectResponse(t, 200, "", public+path, change, bearer)
	}
	expectResponse(t, 200, "ok", publicTokenless+"/livez", "")
	expectResponse(t, 200, "ok", publicTokenless+"/readyz", "")
	expectResponse(t, 200, "<title>Usher", public+"/", "")

	metrics := s.serve(func(ctx context.Context, lis net.Listener) error {
		return admin.ServeMetrics(ctx, lis, admin.Config{Gateway: s.gateway, Registry: s.reg, Token: token})
	})
	expectResponse(t, 200, "\nusher_gateway_requests_total{", metrics+"/metrics", "")
	expectResponse(t, 403, "loopback", metrics+"/metrics", "", "Host: rebound.test")
	expectResponse(t, 200, "ok", metrics+"/readyz", "")
	expectResponse(t, 404, "", metrics+"/api/overview", "", bearer)
}

func TestReadEndpoints(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	s := startReadyGateway(t, gateway.Config{Routes: []gateway.Route{{
		Host: "shop.test", Prefix: "/v2", Service: "orders", StripPrefix: true, Headers: map[string]string{"x-api-key": "hunter2"},
	}}})
	url := s.startAdmin("", false)
	worker := s.registerBackend("worker", map[string]string{"db.password": "hunter2", "app.zone": "east"})
	s.registerBackend("orders", map[string]string{"token": "hunter2"}, "/orders")
	s.registerBackend("rival", nil, "/orders")
	for _, path := range []string{"/a", "/b", "/fail"} {
		sendRequest(t, s.trafficURL+"/orders"+path, "")
	}

	var o admin.Overview
	testutil.WaitUntil(t, "the requests are counted", func() bool {
		o = getJSON[admin.Overview](t, url+"/api/overview")
		return len(o.Services) == 3 && o.Services[0].Requests == 3 && o.Services[2].Instances == 1 && len(o.Conflicts) > 0 && len(o.Ensemble) > 0
	})
	if orders := o.Services[0]; orders.Errors != 1 || !orders.Routed || !orders.Editable || o.Services[2].Routed || o.Services[2].States["unrouted"] != 1 {
		t.Errorf("services = %+v", o.Services)
	}
	if expected := []admin.Conflict{{Route: "/orders/", ActiveService: "orders", ShadowedService: "rival"}}; !reflect.DeepEqual(o.Conflicts, expected) {
		t.Errorf("conflicts = %+v, expected %+v", o.Conflicts, expected)
	}
	if o.View.State != "live" || o.Writable || len(o.Ensemble) != 1 {
		t.Errorf("overview = %+v", o)
	}
	testutil.WaitUntil(t, "ZooKeeper names its role", func() bool {
		return getJSON[admin.Overview](t, url+"/api/overview").Ensemble[0].Role == "standalone"
	})
	if i := getJSON[admin.Service](t, url+"/api/services/orders").Instances[0]; i.Calls < 3 || i.Reason == "" || i.Weight != 100 {
		t.Errorf("instance = %+v", i)
	}
	expectResponse(t, 404, "no service", url+"/api/services/other", "")
	for _, path := range []string{"/api/services/orders", "/api/services/worker", "/api/routes", "/sd"} {
		if _, body := sendRequest(t, url+path, ""); strings.Contains(body, "hunter2") || !strings.Contains(body, "[redacted]") {
			t.Errorf("%s = %s, expected its secrets redacted", path, body)
		}
	}

	expectResponse(t, 200, `"target":"/cart"`, url+"/api/route?url=http://shop.test/v2/cart&header=X-Api-Key:+hunter2", "")
	expectResponse(t, 200, `"target":"/cart"`, url+"/api/route?url=shop.test:8080/v2/cart&header=x-api-key:hunter2", "")
	expectResponse(t, 200, `"refusal"`, url+"/api/route?url=http://shop.test/v2/cart", "")
	expectResponse(t, 400, "missing", url+"/api/route", "")
	expectResponse(t, 400, "Name: value", url+"/api/route?url=/&header=bare", "")

	type group struct {
		Targets []string
		Labels  map[string]string
	}
	expected := []group{{[]string{worker}, map[string]string{
		"__meta_usher_service": "worker", "__meta_usher_protocol": "http", "__meta_usher_drained": "false",
		"__meta_usher_metadata_app_zone": "east", "__meta_usher_metadata_db_password": "[redacted]",
	}}}
	if actual := getJSON[[]group](t, url+"/sd?service=worker"); !reflect.DeepEqual(actual, expected) {
		t.Errorf("/sd = %v, expected %v", actual, expected)
	}
	expectResponse(t, 200, "[]", url+"/sd?service=other", "")
}

func TestViewStateAndAge(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	zk := zootest.NewProxy(t, zootest.Start(t))
	zk.Partition()
	defer zk.Heal()
	s := startGateway(t, zk.Addr(), gateway.Config{})
	url := s.startAdmin("", false)
	expectResponse(t, 200, "ok", url+"/livez", "")
	expectResponse(t, 503, "not ready", url+"/readyz", "")
	expectResponse(t, 503, "no view", url+"/sd", "")
	testutil.WaitUntil(t, "there is no view, and the server has an error", func() bool {
		o := getJSON[admin.Overview](t, url+"/api/overview")
		return o.View.State == "none" && len(o.Ensemble) == 1 && o.Ensemble[0].Error != ""
	})

	zk.Heal()
	s.registerBackend("orders", nil, "/orders")
	testutil.WaitUntil(t, "the view is live", func() bool { return getJSON[admin.Overview](t, url+"/api/overview").View.State == "live" })
	zk.Partition()
	zk.Cut()
	testutil.WaitUntil(t, "the view is stale", func() bool {
		o := getJSON[admin.Overview](t, url+"/api/overview")
		return o.View.State == "stale" && o.View.AgeSeconds > 0 && len(o.Services) == 1
	})
}

func TestChanges(t *testing.T) {
	t.Parallel()
	s := startReadyGateway(t, gateway.Config{
		Routes:   []gateway.Route{{Prefix: "/fixed", Service: "fixed"}},
		Services: map[string]gateway.Service{"fixed": {Backends: []string{"127.0.0.1:1"}}},
	})
	services := s.startAdmin(token, false) + "/api/services/"
	s.registerBackend("fixed", nil)
	addresses := map[string]string{"worker": s.registerBackend("worker", nil), "orders": s.registerBackend("orders", nil, "/orders")}
	for service, address := range addresses {
		testutil.WaitUntil(t, service+" is listed", func() bool {
			_, body := sendRequest(t, services+service, "")
			return strings.Contains(body, address)
		})
		for _, step := range []struct {
			action, more string
			weight       int
		}{{"weight", `, "weight": 7`, 7}, {"drain", "", 0}, {"undrain", "", 7}, {"weight", "", 100}} {
			expectResponse(t, 200, "", services+service+"/"+step.action, fmt.Sprintf(`{"address": " %s"%s}`, address, step.more), bearer)
			testutil.WaitUntil(t, fmt.Sprint(service, " shows ", step), func() bool {
				i := getJSON[admin.Service](t, services+service).Instances[0]
				return i.Weight == step.weight && (i.State == "drained") == (step.action == "drain") && i.Drained == (step.action == "drain")
			})
		}
	}

	orders := `{"address": "` + addresses["orders"] + `"`
	expectResponse(t, 400, "weight", services+"orders/weight", orders+`, "weight": -1}`, bearer)
	expectResponse(t, 400, "unknown field", services+"orders/weight", orders+`, "share": 1}`, bearer)
	expectResponse(t, 400, "too large", services+"orders/drain", strings.Repeat(" ", 5000)+orders+"}", bearer)
	expectResponse(t, 400, "address", services+"orders/drain", "{}", bearer)
	expectResponse(t, 404, "no instance", services+"orders/drain", `{"address": "127.0.0.1:1"}`, bearer)
	expectResponse(t, 404, "no service", services+"other/drain", orders+"}", bearer)
	expectResponse(t, 409, "configuration", services+"fixed/drain", `{"address": "127.0.0.1:1"}`, bearer)
}
