//go:build unix

package e2e

import (
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/usherlb/usher/balancer"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestSettingsReachPluginAndGateway(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	zk := zootest.Start(t)
	a, b, c := startServer(t, zk, "0"), startServer(t, zk, "0"), startServer(t, zk, "0")
	direct, err := balancer.NewClient(connectRegistry(t, zk), "greeter", plaintext)
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { direct.Close() })
	paths := map[string]*grpc.ClientConn{"plugin": direct, "gateway": startGateway(t, zk).dial()}

	const calls = 300
	// runAndWaitForEffect runs a command, then sends batches of calls on each path until one satisfies hasEffect.
	runAndWaitForEffect := func(hasEffect func(responseCounts map[string]int) bool, args ...string) {
		t.Helper()
		runProgram(t, "usher", append(args, "--zk", zk)...)
		for name, conn := range paths {
			for deadline := time.Now().Add(testutil.Timeout); ; {
				responseCounts := make(map[string]int)
				for range calls {
					address, err := callGreeter(conn, "x-user", "1")
					if err != nil {
						t.Fatalf("after %q, a call through the %s failed: %v", args, name, err)
					}
					responseCounts[address]++
				}
				if hasEffect(responseCounts) {
					break
				}
				if time.Now().After(deadline) {
					t.Fatalf("after %q, the %s's calls went to %v", args, name, responseCounts)
				}
			}
		}
	}
	matchDistribution := func(toA, toB, toC int) func(map[string]int) bool {
		isNear := func(actual, expected int) bool { return max(actual-expected, expected-actual) <= expected/20 }
		return func(actual map[string]int) bool {
			return isNear(actual[a.address], toA) && isNear(actual[b.address], toB) && isNear(actual[c.address], toC)
		}
	}

	runAndWaitForEffect(matchDistribution(100, 100, 100), "set", "greeter", "--policy", "round-robin")
	runAndWaitForEffect(matchDistribution(0, 150, 150), "drain", "greeter", a.address)
	for _, target := range [][]string{{"-zk", zk}, {"-gateway", startGateway(t, zk).address}} {
		if actual := runClient(t, 100, target...); actual[a.address] > 0 {
			t.Errorf("a new client %s called the drained server: %v", target[0], actual)
		}
	}
	runAndWaitForEffect(matchDistribution(100, 100, 100), "undrain", "greeter", a.address)
	runAndWaitForEffect(matchDistribution(200, 100, 0), "set", "greeter", "--weight", a.address+"=200", "--weight", c.address+"=0")

	// With two servers left, only the hash policy sends every call with the same key to one server.
	runAndWaitForEffect(func(actual map[string]int) bool { return len(actual) == 1 }, "set", "greeter", "--hash-header", "x-user")
}
