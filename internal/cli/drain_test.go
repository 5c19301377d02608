package cli

import (
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/usherlb/usher/internal/cli/exit"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo"
)

func TestDrainRejectsUnregisteredAddress(t *testing.T) {
	t.Parallel()
	zk := " --zk " + startRegistry(t, map[string]string{"greeter/a": `{"address":"127.0.0.1:20501"}`})
	expectOutput(t, exit.Failure, "did you mean 127.0.0.1:20501", "drain greeter localhost:20501"+zk)
	expectOutput(t, exit.Failure, "--force", "drain greeter 127.0.0.1:20501 127.0.0.1:9"+zk)
	expectOutput(t, exit.Failure, "--force", "set greeter --weight localhost:20501=0"+zk)
	expectOutput(t, exit.OK, "{}", "set greeter --json"+zk)
	expectOutput(t, exit.OK, "localhost:20501 (not registered)", "drain greeter localhost:20501 --force"+zk)
	expectOutput(t, exit.OK, "localhost:20501=0 (not registered)", "set greeter --weight localhost:20501=0 --force"+zk)
}

func TestDrainWaitUsesInstanceLoad(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	servers := startRegistry(t, map[string]string{"orders/a": `{"address":"localhost:1","load":2}`, "orders/b": `{"address":"localhost:2"}`})
	flags := " --zk " + servers + " --admin " + reserveClosedAddress(t)
	expectOutput(t, exit.Failure, "localhost:1 has 2 calls in flight", "drain orders localhost:1 --wait --timeout 2s"+flags)
	expectOutput(t, exit.Failure, "publishes no load", "drain orders localhost:2 --wait"+flags)
	expectOutput(t, exit.Failure, "--timeout needs --wait", "drain orders localhost:2 --timeout 1s"+flags)
	testutil.Must(connectRegistry(t, servers).Zoo().Set(t.Context(), "/servers/orders/a", []byte(`{"address":"localhost:1","load":0}`), zoo.AnyVersion))
	expectOutput(t, exit.OK, "localhost:1 has no call in flight", "drain orders localhost:1 --wait"+flags)
}

func TestDrainWaitUsesGatewayCount(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	entered, released := make(chan struct{}), make(chan struct{})
	address := startHTTPBackend(t, func(http.ResponseWriter, *http.Request) {
		close(entered)
		<-released
	})
	servers := startRegistry(t, map[string]string{"orders/a": formatHTTPInstance(address, "/"), "direct/a": `{"address":"localhost:1"}`})
	_, traffic, adminAddress := startGateway(t, "--zk", servers)
	flags := " --zk " + servers + " --admin " + adminAddress
	var caller sync.WaitGroup
	defer caller.Wait()
	release := sync.OnceFunc(func() { close(released) })
	defer release()
	caller.Go(func() { httpGet("http://" + traffic + "/") })
	<-entered

	expectOutput(t, exit.Failure, "has no route to direct", "drain direct localhost:1 --wait"+flags)
	progress := startWithOutput(t, strings.Fields("drain orders "+address+" --wait"+flags)...)
	progress.waitForMatch("has 1 call in flight")
	waitForOutput(t, `(?s)"inFlight": 1,.*"state": "drained".*"inFlight": 1,`, "top --json --interval 100ms --admin "+adminAddress)
	if _, page := httpGet("http://" + adminAddress + "/metrics"); !regexp.MustCompile(`instance_calls_in_flight\{.*\} 1`).MatchString(page) {
		t.Errorf("the metrics lack the drained instance's call:\n%s", page)
	}
	if text := progress.String(); strings.Contains(text, "no call in flight") {
		t.Fatalf("the wait ended before the call: %s", text)
	}
	release()
	progress.waitForMatch("has no call in flight")
}
