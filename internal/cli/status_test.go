package cli

import (
	"encoding/json"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/usherlb/usher/internal/cli/diagnose"
	"github.com/usherlb/usher/internal/cli/exit"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestStatusReportsLostSettings(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	server := zootest.StartServer(t)
	zk := " --zk " + server.Addr()
	register := func() {
		client := connectRegistry(t, server.Addr())
		defer client.Close()
		testutil.Must(client.Zoo().Create(t.Context(), "/servers/orders/a", []byte(formatHTTPInstance("localhost:1", "/")), zoo.Persistent, zoo.WithParents()))
	}
	register()
	expectOutput(t, exit.OK, "drained", "drain orders localhost:1"+zk)
	_, _, adminAddress := startGateway(t, "--zk", server.Addr())
	admin := " --admin " + adminAddress

	server.Wipe()
	register()
	waitForOutput(t, "connected to ZooKeeper", "events"+admin)
	waitForOutput(t, `orders: ZooKeeper lost the stored settings.*\{"drained":\["localhost:1"\]\}`, "status --no-dial"+zk+admin)
	expectOutput(t, exit.OK, "orders: ZooKeeper lost the stored settings", "events"+admin)
}

func TestStatusReportsPortTakenUnderRegistrar(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	servers, address := zootest.Start(t), zootest.FreeAddr(t)
	serve := func() *httptest.Server {
		server := &httptest.Server{Listener: testutil.Must(net.Listen("tcp", address)), Config: &http.Server{Handler: http.NotFoundHandler()}}
		server.Start()
		t.Cleanup(server.Close)
		return server
	}
	register := func(service string) {
		startCommand(t, strings.Fields("register "+service+" "+address+" --protocol http --check-interval 50ms --route /"+service+"/ --zk "+servers)...)
	}
	_, _, adminAddress := startGateway(t, "--zk", servers)
	admin := " --admin " + adminAddress
	orders := serve()
	register("orders")
	waitForOutput(t, "join +orders", "events"+admin)
	orders.Close()
	waitForOutput(t, "(exit|expiry) +orders", "events"+admin)
	waitForOutput(t, "1 departed", "top --once --interval 100ms"+admin)

	serve()
	register("billing")
	status := "status --zk " + servers + admin
	waitForOutput(t, "billing registered that address while the instance of orders was down", status)
	expectOutput(t, exit.OK, "drained", "drain orders "+address+" --zk "+servers)
	waitForCondition(t, func() (bool, string) {
		_, stdout, _ := runUsher(t, strings.Fields(status)...)
		return !strings.Contains(stdout, "billing registered"), stdout
	})
}

func TestStatusFindsProblemsWithoutAGateway(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	up, down, noGateway := newListener(t).Addr().String(), reserveClosedAddress(t), reserveClosedAddress(t)
	servers := startRegistry(t, map[string]string{
		"orders/a":      `{"address":"` + up + `","routes":["/shop"]}`,
		"orders/\u202e": "\x1b[2J",
		"web/a":         `{"address":"` + down + `","routes":["/shop/"],"weight":0}`,
	})
	args := []string{"status", "--zk", down + "," + servers, "--admin", noGateway}
	code, stdout, stderr := runUsher(t, append(args, "--json")...)
	var report diagnose.Report
	if err := json.Unmarshal([]byte(stdout), &report); err != nil || code != exit.CheckFailed {
		t.Fatalf("status = %d, %v\n%s%s", code, err, stdout, stderr)
	}
	for kind, expected := range map[diagnose.Kind]string{
		"ensemble": down, "gateway": noGateway, "conflict": "/shop/", "znode": "orders", "service": "web", "instance": down,
	} {
		if !slices.ContainsFunc(report.Problems, func(p diagnose.Problem) bool {
			return p.Kind == kind && strings.Contains(p.Description, expected) && p.Advice != ""
		}) {
			t.Errorf("no %s problem names %s:\n%s", kind, expected, stdout)
		}
	}
	_, text, _ := runUsher(t, args...)
	if strings.Contains(text, up) || strings.ContainsAny(text, "\x1b\u202e") || !strings.Contains(text, "standalone, ") {
		t.Errorf("status reports a healthy instance, prints control characters or lacks the role:\n%q", text)
	}
}

func TestStatusReportsUnhealthyInstances(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	release := make(chan struct{})
	hung := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-release }))
	defer hung.Close()
	unresponsive, down, healthy := hung.Listener.Addr().String(), reserveClosedAddress(t), serveStatus(t, "http")
	documents := map[string]string{}
	for service, address := range map[string]string{"hung": unresponsive, "failed": down, "healthy": healthy} {
		documents[service+"/a"] = `{"address":"` + address + `","protocol":"http","routes":["/` + service + `/"]}`
	}
	servers := startRegistry(t, documents)
	_, traffic, address := startGateway(t, "--zk", servers, "--config", writeConfig(t, "routes: [{prefix: /empty/, service: empty}]"))
	httpGet("http://" + traffic + "/healthy/")
	httpGet("http://" + traffic + "/failed/")
	var requests sync.WaitGroup
	defer requests.Wait()
	defer close(release)
	requests.Go(func() { httpGet("http://" + traffic + "/hung/") })

	expected := []diagnose.Problem{
		{Kind: "service", Description: "empty, which has no instances", Advice: "start its servers"},
		{Kind: "instance", Description: down + " of failed is down", Advice: "usher drain failed " + down},
		{Kind: "instance", Description: unresponsive + " of hung is degraded, according to the gateway. It is avoided: it has answered nothing", Advice: "usher drain hung " + unresponsive},
	}
	waitForCondition(t, func() (bool, string) {
		code, stdout, stderr := runUsher(t, "status", "--json", "--zk", servers, "--admin", address)
		var report diagnose.Report
		err := json.Unmarshal([]byte(stdout), &report)
		return err == nil && code == exit.CheckFailed && slices.EqualFunc(report.Problems, expected, func(actual, expected diagnose.Problem) bool {
			return actual.Kind == expected.Kind && strings.Contains(actual.Description, expected.Description) && strings.Contains(actual.Advice, expected.Advice)
		}), stdout + stderr
	})
}
