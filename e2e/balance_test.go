//go:build unix

package e2e

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/usherlb/usher/balancer"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestSlowServerGetsFewestCalls(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	zk := zootest.Start(t)
	a, b, slow := startServer(t, zk, "5ms"), startServer(t, zk, "5ms"), startServer(t, zk, "250ms")
	gw := startGateway(t, zk)

	for _, target := range [][]string{{"-zk", zk}, {"-gateway", gw.address}} {
		actual := runClient(t, 600, target...)
		t.Logf("client %s: %d, %d and, slow, %d calls", target[0], actual[a.address], actual[b.address], actual[slow.address])
		if 4*actual[slow.address] >= actual[a.address]+actual[b.address] {
			t.Errorf("client %s: the slow server got at least half of what the fast ones did on average", target[0])
		}
	}
}

func TestServerIsKilledAndAnotherStarts(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	zk := zootest.Start(t)
	victim, a, b := startServer(t, zk, "20ms"), startServer(t, zk, "20ms"), startServer(t, zk, "20ms")
	gw := startGateway(t, zk)
	direct, err := balancer.NewClient(connectRegistry(t, zk), "greeter", plaintext)
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { direct.Close() })
	paths := map[string]*trafficGenerator{"plugin": startTraffic(t, direct), "gateway": startTraffic(t, gw.dial())}
	waitForCalls := func(servers ...serverProcess) {
		t.Helper()
		for name, path := range paths {
			for _, s := range servers {
				testutil.WaitUntil(t, "the "+name+" reaches "+s.address, func() bool { return path.getResponseCount(s.address) >= 10 })
			}
		}
	}
	waitForCalls(victim, a, b)

	killed := time.Now()
	victim.kill()
	// The killed server's znode remains until its session expires, but a new client must avoid the server.
	runClient(t, 100, "-zk", zk)
	waitForCalls(startServer(t, zk, "20ms"))

	for name, path := range paths {
		failures := path.stop()
		t.Logf("%s: %d calls failed", name, len(failures))
		// Each caller has one call in flight, so it may have at most one failure.
		failedCallers := make(map[int]bool)
		for _, f := range failures {
			if f.endTime.Before(killed) || failedCallers[f.caller] {
				t.Errorf("%s: a call that was not in flight on the killed server failed: %v", name, f.err)
			}
			failedCallers[f.caller] = true
		}
	}
}

func TestGatewayUsesLoadCountersWrittenByKazoo(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	requirePythonModule(t, "kazoo")
	zk := zootest.Start(t)
	backends := []string{startPlainBackend(t, nil), startPlainBackend(t, nil), startPlainBackend(t, nil)}
	kazoo := startProgram(t, pythonPath, append([]string{"testdata/register.py", zk}, backends...)...)
	publishLoads := func(loads string) {
		fmt.Fprintln(kazoo.stdin, loads)
		kazoo.waitForOutput("published " + loads)
	}
	publishLoads("300 0 300")
	conn := startGateway(t, zk).dial()

	waitForIdleShare := func(idle string) {
		t.Helper()
		const calls = 200
		testutil.WaitUntil(t, "the idle backend gets over 90% of the calls", func() bool {
			toIdle := 0
			for range calls {
				address, err := callGreeter(conn)
				testutil.RequireNoError(t, err)
				if address == idle {
					toIdle++
				}
			}
			return toIdle > calls*9/10
		})
	}
	waitForIdleShare(backends[1])
	publishLoads("300 300 0")
	waitForIdleShare(backends[2])
}

// trafficGenerator runs closed-loop callers: each sends its next call as soon as the previous one ends.
type trafficGenerator struct {
	cancel  context.CancelFunc
	callers sync.WaitGroup

	mu             sync.Mutex
	responseCounts map[string]int
	failures       []callFailure
}

type callFailure struct {
	caller  int
	endTime time.Time
	err     error
}

func startTraffic(t *testing.T, conn *grpc.ClientConn) *trafficGenerator {
	ctx, cancel := context.WithCancel(t.Context())
	tr := &trafficGenerator{cancel: cancel, responseCounts: make(map[string]int)}
	for caller := range 8 {
		tr.callers.Go(func() {
			// A second failure already fails the test, so the caller stops there.
			for failed := 0; failed < 2 && ctx.Err() == nil; {
				address, err := callGreeter(conn)
				tr.mu.Lock()
				if err == nil {
					tr.responseCounts[address]++
				} else {
					failed++
					tr.failures = append(tr.failures, callFailure{caller, time.Now(), err})
				}
				tr.mu.Unlock()
			}
		})
	}
	t.Cleanup(func() {
		failures := tr.stop()
		if t.Failed() {
			t.Logf("failed calls: %v", failures)
		}
	})
	return tr
}

func (f callFailure) String() string { return fmt.Sprintf("caller %d: %v", f.caller, f.err) }

func (tr *trafficGenerator) getResponseCount(address string) int {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return tr.responseCounts[address]
}

// stop waits for the calls in flight, and returns every failure.
func (tr *trafficGenerator) stop() []callFailure {
	tr.cancel()
	tr.callers.Wait()
	return tr.failures
}
