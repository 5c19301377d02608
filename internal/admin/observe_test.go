package admin_test

import (
	"bufio"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

// waitForBody polls url until its body contains every one of parts.
func waitForBody(t *testing.T, url string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		testutil.WaitUntil(t, url+" contains "+part, func() bool {
			status, body := sendRequest(t, url, "")
			if status == http.StatusNotFound && strings.Contains(body, "page not found") {
				t.Fatalf("%s does not exist", url)
			}
			return strings.Contains(body, part)
		})
	}
}

func (s *gatewayFixture) registerAddress(service, address string, routes ...string) *registry.Registration {
	s.t.Helper()
	registration, err := s.reg.Register(registry.Instance{Service: service, Address: address, Protocol: "http", Routes: routes})
	testutil.RequireNoError(s.t, err)
	testutil.RequireNoError(s.t, registration.Wait(s.t.Context()))
	return registration
}

func startBackend(t *testing.T, handler http.HandlerFunc) string {
	backend := httptest.NewServer(handler)
	t.Cleanup(backend.Close)
	return backend.Listener.Addr().String()
}

func TestEventHistory(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	zk := zootest.NewProxy(t, zootest.Start(t))
	s := startGateway(t, zk.Addr(), gateway.Config{})
	testutil.WaitUntil(t, "the gateway is ready", s.gateway.Ready)
	api := s.startAdmin(token, false) + "/api/"
	events := api + "events"

	address := startBackend(t, http.NotFound)
	registration := s.registerAddress("orders", address, "/orders")
	waitForBody(t, events, `"kind":"start"`, `"kind":"join","service":"orders","address":"`+address)
	s.registerBackend("rival", nil, "/orders")
	waitForBody(t, events, `"kind":"conflict","service":"rival"`)
	expectResponse(t, 200, "", api+"services/orders/weight", `{"address":"`+address+`","weight":7}`, bearer)
	waitForBody(t, events, "the weight of "+address+" was set to 7")
	testutil.RequireNoError(t, registration.Close())
	waitForBody(t, events, `"kind":"exit","service":"orders"`)
	waitForBody(t, api+"services/orders", `"departed":[{"address":"`+address)
	waitForBody(t, api+"overview", `"departed":1`)

	_, err := s.reg.Zoo().Create(t.Context(), "/servers/orders/a", []byte(`{"address":"`+address+`"}`), zoo.Persistent)
	testutil.RequireNoError(t, err)
	waitForBody(t, api+"services/orders", `"instances":1`)
	testutil.RequireNoError(t, s.reg.Zoo().Delete(t.Context(), "/servers/orders/a", zoo.AnyVersion))
	waitForBody(t, events, `"kind":"expiry","service":"orders"`)

	testutil.RequireNoError(t, s.gateway.Reload(gateway.Config{}))
	waitForBody(t, events, "configuration reloaded")
	zk.Cut()
	waitForBody(t, events, `"kind":"zookeeper"`, "connected to ZooKeeper after")

	type page struct {
		Events []struct {
			ID      uint64
			Service string
		}
		LastID uint64
	}
	all := getJSON[page](t, events)
	if rest := getJSON[page](t, fmt.Sprint(events, "?after=", all.Events[1].ID)); rest.Events[0].ID != all.Events[2].ID {
		t.Errorf("events after the second = %+v, expected them to start with the third of %+v", rest, all)
	}
	if newest := getJSON[page](t, events+"?limit=1"); len(newest.Events) != 1 || newest.Events[0].ID != newest.LastID {
		t.Errorf("limit=1 returned %+v", newest)
	}
	for _, event := range getJSON[page](t, events+"?service=rival").Events {
		if event.Service == "orders" {
			t.Errorf("service=rival returned %+v", event)
		}
	}
	expectResponse(t, 400, "after", events+"?after=yesterday", "")
}

func TestEndpointEvents(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	s := startReadyGateway(t, gateway.Config{})
	events := s.startAdmin("", false) + "/api/events"
	s.registerBackend("orders", nil, "/orders")
	failing := startBackend(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) })
	s.registerAddress("orders", failing, "/orders")
	_, err := s.reg.UpdateSettings(t.Context(), "orders", func(settings *registry.Settings) error {
		settings.Policy = registry.PolicyRoundRobin
		return nil
	})
	testutil.RequireNoError(t, err)
	waitForBody(t, events, "the policy was set to round-robin")
	testutil.WaitUntil(t, "the ejection is an event", func() bool {
		sendRequest(t, s.trafficURL+"/orders/", "")
		_, body := sendRequest(t, events, "")
		return strings.Contains(body, `"kind":"ejection","service":"orders","address":"`+failing)
	})
}

func TestAddressReuseIsReported(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	s := startReadyGateway(t, gateway.Config{})
	api := s.startAdmin("", false) + "/api/"
	shared, reused := startBackend(t, http.NotFound), startBackend(t, http.NotFound)
	for range 2 { // One program serves two services, and restarts.
		first, second := s.registerAddress("users", shared), s.registerAddress("groups", shared)
		waitForBody(t, api+"services/groups", `"instances":1`)
		waitForBody(t, api+"services/users", `"instances":1`)
		testutil.RequireNoError(t, first.Close())
		testutil.RequireNoError(t, second.Close())
		waitForBody(t, api+"services/groups", `"instances":0`)
		waitForBody(t, api+"services/users", `"instances":0`)
	}
	orders := s.registerAddress("orders", reused, "/orders")
	waitForBody(t, api+"events", `"kind":"join","service":"orders"`)
	testutil.RequireNoError(t, orders.Close())
	waitForBody(t, api+"events", `"kind":"exit","service":"orders"`)
	s.registerAddress("billing", reused, "/billing")
	s.registerAddress("orders", reused, "/orders")

	const message = "billing registered that address while the instance of orders was down"
	waitForBody(t, api+"overview", message)
	waitForBody(t, api+"services/orders", message)
	waitForBody(t, api+"events", message)
	if _, body := sendRequest(t, api+"events", ""); strings.Count(body, `"kind":"address-reuse"`) != 1 {
		t.Errorf("expected one address-reuse event in %s", body)
	}
}

func TestMeasuredLatencyAndHistory(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	const delay = 200 * time.Millisecond
	s := startReadyGateway(t, gateway.Config{})
	api := s.startAdmin("", false) + "/api/"
	address := startBackend(t, func(http.ResponseWriter, *http.Request) { time.Sleep(delay) })
	s.registerAddress("orders", address, "/orders")
	waitForBody(t, api+"routes", "/orders/")
	waitForBody(t, api+"history?service=orders", `"orders"`)
	var slowest time.Duration
	for range 3 {
		start := time.Now()
		sendRequest(t, s.trafficURL+"/orders/", "")
		slowest = max(slowest, time.Since(start))
	}

	type recent struct{ RequestsPerSecond, P50Ms, P99Ms float64 }
	type serviceDocument struct {
		Summary   struct{ Recent recent }
		Instances []struct {
			Recent    recent
			LatencyMs float64
		}
	}
	type series struct{ RequestsPerSecond, P50Ms []float64 }
	type history struct {
		Total    series
		Services map[string]struct {
			series
			Instances map[string]series
		}
	}
	waitForBody(t, api+"services/orders", `"p50Ms"`)
	var h history
	testutil.WaitUntil(t, "the history has an idle point after the requests", func() bool {
		h = getJSON[history](t, api+"history?service=orders&service=unknown&instances=true")
		rates := h.Services["orders"].Instances[address].RequestsPerSecond
		return len(rates) > 0 && rates[len(rates)-1] == 0
	})
	service := getJSON[serviceDocument](t, api+"services/orders")
	instance := service.Instances[0]
	for _, measured := range []float64{service.Summary.Recent.P50Ms, service.Summary.Recent.P99Ms, instance.Recent.P50Ms, instance.Recent.P99Ms, instance.LatencyMs} {
		if measured < 0.85*delay.Seconds()*1000 || measured > 1.15*slowest.Seconds()*1000 {
			t.Errorf("latency is %v ms, expected %v to %v: %+v", measured, delay, slowest, service)
		}
	}
	pointCount := len(h.Total.RequestsPerSecond)
	if len(h.Services) != 1 || pointCount == 0 || len(h.Services["orders"].P50Ms) != pointCount || len(h.Services["orders"].Instances[address].P50Ms) != pointCount {
		t.Errorf("history = %+v", h)
	}
}

func TestTap(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	s := startReadyGateway(t, gateway.Config{})
	api := s.startAdmin("", false) + "/api/"
	address := s.registerBackend("orders", nil, "/orders")
	s.registerBackend("billing", nil, "/billing")
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, api+"tap?service=orders&errors=true", nil)
	testutil.RequireNoError(t, err)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	testutil.RequireNoError(t, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		t.Fatalf("status = %s", response.Status)
	}
	sendRequest(t, s.trafficURL+"/billing/fail", "")
	sendRequest(t, s.trafficURL+"/orders/ok", "")
	sendRequest(t, s.trafficURL+"/orders;jsessionid=hunter2/fail?key=hunter2", "", "Authorization: Bearer hunter2")
	sendRequest(t, s.trafficURL+"/orders/fail?key=hunter2", "", "Cookie: sid=hunter2")
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		line := lines.Text()
		if strings.Contains(line, "hunter2") || strings.Contains(line, "billing") || strings.Contains(line, "/ok") {
			t.Errorf("unexpected line %s", line)
		}
		if strings.Contains(line, `"path":"/orders/fail"`) {
			if !strings.Contains(line, `"status":500`) || !strings.Contains(line, `"instance":"`+address+`","attempts":1`) {
				t.Errorf("line = %s", line)
			}
			break
		}
	}
	expectResponse(t, 400, "minDuration", api+"tap?minDuration=5", "")
	expectResponse(t, 404, "no service", api+"tap?service=ordrs", "")
}

func TestWeightValidation(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	s := startReadyGateway(t, gateway.Config{})
	service := s.startAdmin(token, false) + "/api/services/orders"
	body := `{"address":"` + s.registerBackend("orders", nil, "/orders") + `","weight":%s}`
	expectResponse(t, 200, `:7}`, service+"/weight", fmt.Sprintf(body, `" 7 "`), bearer)
	for _, weight := range []string{`"abc"`, `"5k"`, `"2,5"`, `""`, `null`, `2.5`, `-1`, `true`, `1000001`, `99999999999999999999`} {
		expectResponse(t, 400, "a whole number from 0 to 1000000", service+"/weight", fmt.Sprintf(body, weight), bearer)
	}
	expectResponse(t, 400, "after", service+"/weight", fmt.Sprintf(body, "5")+"{}", bearer)
	expectResponse(t, 400, "unknown field", service+"/drain", fmt.Sprintf(body, "5"), bearer)
	if t.Failed() {
		return
	}
	waitForBody(t, service, `"weight":7`, `"registeredWeight":100`)
}

func TestPolicyAndSplitChanges(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	s := startReadyGateway(t, gateway.Config{})
	service := s.startAdmin(token, false) + "/api/services/orders"
	s.registerBackend("orders", map[string]string{"version": "v2"}, "/orders")
	expectResponse(t, 200, `"hashHeader":"x-user"`, service+"/policy", `{"policy":"hash","hashHeader":"X-User"}`, bearer)
	expectResponse(t, 200, `{"policy":"random"}`, service+"/policy", `{"policy":"random"}`, bearer)
	expectResponse(t, 400, "round-robin", service+"/policy", `{"policy":"fastest"}`, bearer)
	expectResponse(t, 400, "policy", service+"/policy", `{}`, bearer)
	expectResponse(t, 400, "120%", service+"/split", `{"split":[{"match":{"v":"1"},"percent":60},{"match":{"v":"2"},"percent":60}]}`, bearer)
	expectResponse(t, 400, "split", service+"/split", `{}`, bearer)
	expectResponse(t, 400, "percent", service+"/split", `{"split":[{"match":{"v":"1"}}]}`, bearer)
	expectResponse(t, 400, "percent must be a number", service+"/split", `{"split":[{"match":{"v":"1"},"percent":"ten"}]}`, bearer)
	expectResponse(t, 200, "no instance of orders has version=v3", service+"/split", `{"split":[{"match":{"version":"v3"},"percent":10}]}`, bearer)
	expectResponse(t, 200, "route /orders/", service+"/split", `{"split":[{"match":{"version":"v2"},"percent":0}]}`, bearer)
	if t.Failed() {
		return
	}
	waitForBody(t, service, `"settings":{"policy":"random","split":[{"match":{"version":"v2"},"percent":0}]}`)
	expectResponse(t, 200, `{"policy":"random"}`, service+"/split", `{"split":[]}`, bearer)
}

func TestChangeWarnsOfRoutesWithoutInstances(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	s := startReadyGateway(t, gateway.Config{Routes: []gateway.Route{{Prefix: "/canary", Service: "orders", Metadata: map[string]string{"version": "v2"}}}})
	service := s.startAdmin(token, false) + "/api/services/orders"
	common := s.registerBackend("orders", nil, "/orders")
	sole := s.registerBackend("orders", map[string]string{"version": "v2"}, "/orders", "/reports")
	const warnings = `"warnings":["route /canary/ has no instance left to take calls","route /reports/ has no instance left to take calls"]`
	expectResponse(t, 200, warnings, service+"/drain?dryRun=true", `{"address":"`+sole+`"}`)
	expectResponse(t, 200, `{"weights":{"`+common+`":5}}`, service+"/weight", `{"address":"`+common+`","weight":5}`, bearer)
	expectResponse(t, 200, warnings, service+"/weight", `{"address":"`+sole+`","weight":0}`, bearer)
	if t.Failed() {
		return
	}
	waitForBody(t, service, warnings)
}

func TestChangeWithoutZooKeeperIsNotStored(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	zk := zootest.NewProxy(t, zootest.Start(t))
	s := startGateway(t, zk.Addr(), gateway.Config{})
	api := s.startAdmin(token, false) + "/api/"
	body := `{"address":"` + s.registerBackend("orders", nil, "/orders") + `"}`
	zk.Partition()
	defer zk.Heal()
	zk.Cut()
	waitForBody(t, api+"overview", `"state":"stale"`)
	expectResponse(t, 503, "was not stored", api+"services/orders/drain", body, bearer)
}

func TestUnconfirmedChangeHasUnknownOutcome(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	zk := zootest.NewProxy(t, zootest.Start(t))
	s := startGateway(t, zk.Addr(), gateway.Config{})
	api := s.startAdmin(token, false) + "/api/"
	body := `{"address":"` + s.registerBackend("orders", nil, "/orders") + `"}`
	zk.Partition()
	defer zk.Heal()
	expectResponse(t, 504, "may or may not have been stored", api+"services/orders/drain", body, bearer)
}

func TestSearchByAddress(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	s := startReadyGateway(t, gateway.Config{
		Routes:   []gateway.Route{{Prefix: "/fixed", Service: "fixed"}},
		Services: map[string]gateway.Service{"fixed": {Backends: []string{"localhost:1"}}},
	})
	search := s.startAdmin("", false) + "/api/search?q="
	address := s.registerBackend("worker", nil)
	waitForBody(t, search+address, `{"matches":[{"service":"worker","address":"`+address+`"}]}`)
	expectResponse(t, 200, `{"matches":[{"service":"fixed","address":"localhost:1"}]}`, search+"+LocalHost", "")
	expectResponse(t, 200, `{"matches":[]}`, search+"nothing", "")
}

func TestLookupHonoursHostHeader(t *testing.T) {
	t.Parallel()
	s := startReadyGateway(t, gateway.Config{Routes: []gateway.Route{{Host: "shop.test", Prefix: "/", Service: "orders"}}})
	expectResponse(t, 200, `"service":"orders"`, s.startAdmin("", false)+"/api/route?url=/cart&header=Host:shop.test", "")
}

func TestEventTapAndProfilingEndpointsRequireToken(t *testing.T) {
	t.Parallel()
	s := startReadyGateway(t, gateway.Config{})
	local, public := s.startAdmin(token, false), s.startAdmin(token, true)
	for _, path := range []string{"/api/events", "/api/history", "/api/tap", "/api/search?q=1"} {
		expectResponse(t, 401, "USHER_ADMIN_TOKEN", public+path, "")
		expectResponse(t, 403, "other sites", local+path, "", "Sec-Fetch-Site: cross-site")
	}
	expectResponse(t, 401, "token", public+"/api/services/orders/drain?dryRun=true", "{}")
	expectResponse(t, 401, "token", local+"/api/services/orders/drain?dryRun=false", "{}")
	for _, path := range []string{"/api/token", "/debug/pprof/", "/debug/pprof/heap", "/debug/pprof/trace?seconds=0.01"} {
		expectResponse(t, 401, "USHER_ADMIN_TOKEN", local+path, "")
		expectResponse(t, 401, "USHER_ADMIN_TOKEN", local+path, "", "Authorization: Bearer guess")
		expectResponse(t, 200, "", local+path, "", bearer)
	}
}
