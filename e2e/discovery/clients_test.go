package discovery

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/xds"

	"github.com/usherlb/usher/examples/greeter"
	"github.com/usherlb/usher/internal/cli"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/zoo/zootest"
)

// recentCallCount is how many calls of a client show its current endpoints.
const recentCallCount = 40

// stockClients holds, by language, the output of a client that calls in a loop: "server ADDRESS" or "error ..." per call.
type stockClients map[string]*testutil.LogRecorder

func startStockClients(t *testing.T, xdsAddress string) stockClients {
	var bootstrap strings.Builder
	code := cli.Run(t.Context(), []string{"xds", "--print-bootstrap", "--listen", xdsAddress}, &bootstrap, t.Output())
	testutil.AssertEqual(t, "exit code", code, 0)
	clients := stockClients{"go": {}, "python": {}, "node": {}}
	environment := []string{"GRPC_XDS_BOOTSTRAP_CONFIG=" + bootstrap.String()}
	startProcess(t, clients["python"], environment, "/usr/bin/python3", "testdata/client.py")
	startProcess(t, clients["node"], environment, "node", "testdata/node/client.js", "../../examples/greeter/greeter.proto")

	resolver := testutil.Must(xds.NewXDSResolverWithConfigForTesting([]byte(bootstrap.String())))
	conn := testutil.Must(grpc.NewClient("xds:///greeter", grpc.WithResolvers(resolver), grpc.WithTransportCredentials(insecure.NewCredentials())))
	runUntilStopped(t, func(ctx context.Context) {
		defer conn.Close()
		ctx = metadata.AppendToOutgoingContext(ctx, "x-user", "alice")
		for ticks := time.Tick(5 * time.Millisecond); ctx.Err() == nil; <-ticks {
			reply, err := greeter.NewGreeterClient(conn).SayHello(ctx, &greeter.SayHelloRequest{})
			if err != nil {
				fmt.Fprintln(clients["go"], "error", err)
			} else {
				fmt.Fprintln(clients["go"], "server", reply.GetServer())
			}
		}
	})
	return clients
}

// waitForServers waits until each client has made recentCallCount more calls, and
// its last ones reached a set of servers that isExpected accepts. No call may have failed.
func (c stockClients) waitForServers(t *testing.T, isExpected func(sorted []string) bool) {
	t.Helper()
	for language, output := range c {
		initialCount := strings.Count(output.String(), "\n")
		testutil.WaitUntilNoError(t, func() error {
			var servers []string
			for line := range strings.Lines(output.String()) {
				if strings.HasPrefix(line, "error") {
					t.Fatalf("a call of the %s client failed: %s", language, line)
				}
				servers = append(servers, strings.TrimSpace(strings.TrimPrefix(line, "server ")))
			}
			if len(servers) < initialCount+recentCallCount {
				return fmt.Errorf("the %s client makes no calls: %.500q", language, servers)
			}
			recent := slices.Compact(slices.Sorted(slices.Values(servers[len(servers)-recentCallCount:])))
			if !isExpected(recent) {
				return fmt.Errorf("the %s client calls %q", language, recent)
			}
			return nil
		})
	}
}

func matchServers(expected ...string) func([]string) bool {
	slices.Sort(expected)
	return func(actual []string) bool { return slices.Equal(actual, expected) }
}

func requireStockClients(t *testing.T) {
	zootest.Need(t, "node")
	_, nodeErr := os.Stat("testdata/node/node_modules")
	pythonErr := exec.Command("/usr/bin/python3", "-c", "import grpc").Run()
	if nodeErr == nil && pythonErr == nil {
		return
	}
	report := t.Skipf
	if os.Getenv("CI") == "true" {
		report = t.Fatalf
	}
	report("needs 'npm ci' in testdata/node (%v) and python3-grpcio (%v)", nodeErr, pythonErr)
}

func TestStockClientsLoseNoCall(t *testing.T) {
	testutil.SkipIfShort(t)
	requireStockClients(t)
	t.Parallel()
	zk := zootest.StartServer(t)
	reg := connectRegistry(t, zk.Addr())
	first, stopFirst := startProvider(t, reg)
	address := zootest.FreeAddr(t)
	args := []string{"xds", "--zk", zk.Addr(), "--listen", address, "--state-dir", t.TempDir()}
	log, stopXDS := startUsher(t, args...)
	waitForEndpoints(t, address, "", "greeter", "0 "+first)
	clients := startStockClients(t, address)
	clients.waitForServers(t, matchServers(first))

	t.Log("join and drain")
	second, stopSecond := startProvider(t, reg)
	clients.waitForServers(t, func(servers []string) bool { return slices.Contains(servers, second) })
	updateSettings(t, reg, "greeter", func(s *registry.Settings) { s.Drain(first) })
	clients.waitForServers(t, matchServers(second))
	updateSettings(t, reg, "greeter", func(s *registry.Settings) { s.Undrain(first) })

	t.Log("rolling restart")
	third, _ := startProvider(t, reg)
	stopFirst()
	fourth, _ := startProvider(t, reg)
	stopSecond()
	usesNewServers := func(servers []string) bool {
		return !slices.Contains(servers, first) && !slices.Contains(servers, second)
	}
	clients.waitForServers(t, usesNewServers)
	if strings.Contains(log.String(), "rejected") {
		t.Errorf("a client rejected a resource:\n%s", log)
	}

	t.Log("ZooKeeper outage, and a restart of usher xds during it")
	zk.Stop()
	clients.waitForServers(t, usesNewServers)
	stopXDS()
	clients.waitForServers(t, usesNewServers)
	startUsher(t, args...)
	waitForEndpoints(t, address, "", "greeter", "0 "+third, "0 "+fourth)
	clients.waitForServers(t, usesNewServers)
	zk.Restart()
	updateSettings(t, reg, "greeter", func(s *registry.Settings) { s.Drain(third) })
	clients.waitForServers(t, matchServers(fourth))

	t.Log("hashing, which must not crash a client that lacks it")
	updateSettings(t, reg, "greeter", func(s *registry.Settings) {
		s.Policy, s.HashHeader, s.Drained = registry.PolicyHash, "x-user", []string{fourth}
	})
	clients.waitForServers(t, matchServers(third))
}
