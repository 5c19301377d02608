package balancer_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/loadreport"
	"github.com/usherlb/usher/zoo/zootest"
)

// kazooScript registers the addresses in its arguments, with the loads on each line of its input.
const kazooScript = `
import json, sys
from kazoo.client import KazooClient
zk = KazooClient(sys.argv[1])
zk.start(30)
for line in sys.stdin:
    for i, (address, load) in enumerate(zip(sys.argv[2:], line.split())):
        path = "/servers/orders/backend-%d" % i
        data = json.dumps({"address": address, "load": int(load)}).encode()
        if zk.exists(path):
            zk.set(path, data)
        else:
            zk.create(path, data, ephemeral=True, makepath=True)
    print("written", flush=True)
zk.stop()
`

func TestTrafficFollowsCountersWrittenByKazoo(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	const python = "/usr/bin/python3"
	zootest.Need(t, python)
	if err := exec.Command(python, "-c", "import kazoo").Run(); err != nil {
		zootest.Need(t, "python3-kazoo")
	}
	servers := zootest.Start(t)
	a, b, c := startBackend(t), startBackend(t), startBackend(t)
	cmd := exec.Command(python, "-c", kazooScript, servers, a.address, b.address, c.address)
	cmd.Stderr = os.Stderr
	in, out := testutil.Must(cmd.StdinPipe()), bufio.NewReader(testutil.Must(cmd.StdoutPipe()))
	testutil.RequireNoError(t, cmd.Start())
	t.Cleanup(func() {
		if err := errors.Join(in.Close(), cmd.Wait()); err != nil {
			t.Error(err)
		}
	})
	setLoads := func(loads string) {
		testutil.Must(fmt.Fprintln(in, loads))
		testutil.Must(out.ReadString('\n'))
	}
	client := dial(t, servers)
	assertMostCalls := func(idle *backend) {
		t.Helper()
		for _, callers := range []int{64, 1} {
			share := client.measureShare(idle, callers, 1024/callers)
			t.Logf("%d callers: the idle backend received %.3f", callers, share)
			if share <= 0.9 {
				t.Fail()
			}
		}
	}

	setLoads("300 0 300")
	assertMostCalls(b)

	setLoads("300 300 0")
	changed := time.Now()
	client.waitForPreference(c)
	duration := time.Since(changed)
	t.Logf("traffic followed in %v", duration)
	if duration > 3*time.Second {
		t.Fail()
	}
	assertMostCalls(c)
}

func TestEqualServersShareAndASlowOneGetsLeast(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	c := newCluster(t)
	backends := c.startBackends(0, 0, 0)
	client := dial(t, c.servers)
	for _, b := range backends {
		testutil.WaitUntil(t, "single calls are shared evenly", func() bool {
			share := client.measureShare(b, 1, 300)
			return share > 0.25 && share < 0.42
		})
	}
	backends[0].delay.Store(int64(100 * time.Millisecond))
	testutil.WaitUntil(t, "the slow server gets least", func() bool { return client.measureShare(backends[0], 8, 100) < 0.03 })
	backends[0].delay.Store(0)
	testutil.WaitUntil(t, "it gets its share again", func() bool { return client.measureShare(backends[0], 8, 50) > 0.2 })
}

func TestReportsInTrailersSteerCalls(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	backends := c.startBackends(0, 0, 0)
	for i, b := range backends {
		b.report.Store(&loadreport.Report{InFlight: []int{500, 500, 0}[i]})
	}
	dial(t, c.servers).waitForPreference(backends[2])
}

func TestDownInstanceGetsNoCallsUntilItRecovers(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	backends := c.startBackends(0, 100)
	dead, live := backends[0], backends[1]
	dead.server.Stop()
	// With this backoff, gRPC alone would not try again within the test.
	client := dial(t, c.servers, grpc.WithConnectParams(grpc.ConnectParams{
		Backoff:           backoff.Config{BaseDelay: time.Hour, MaxDelay: time.Hour},
		MinConnectTimeout: testutil.Timeout,
	}))
	if share := client.measureShare(live, 4, 100); share != 1 {
		t.Errorf("the live instance received %.3f", share)
	}

	live.server.Stop()
	testutil.WaitUntil(t, "calls fail because all instances are down", func() bool {
		_, err := client.call(testutil.Timeout)
		return isStatus(err, codes.Unavailable, `no instance of service "orders" is reachable`)
	})
	testutil.WaitUntil(t, "the state is TRANSIENT_FAILURE", func() bool { return client.conn.GetState() == connectivity.TransientFailure })
	client.waitForBackend(startBackendAt(t, live.address))
	client.waitForBackend(startBackendAt(t, dead.address))
}

func finishStream(t *testing.T, stream testpb.TestService_FullDuplexCallClient) {
	t.Helper()
	testutil.RequireNoError(t, stream.CloseSend())
	if _, err := stream.Recv(); !errors.Is(err, io.EOF) {
		t.Errorf("the stream ended with %v", err)
	}
}

func TestDeregistrationLetsRunningCallsFinish(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	backend := c.startBackends(0)[0]
	client := dial(t, c.servers)
	stream := client.openStream()

	c.markLeaving(backend)
	testutil.WaitUntil(t, "new calls fail", func() bool {
		_, err := client.call(testutil.Timeout)
		return isStatus(err, codes.Unavailable, "is registered")
	})
	exchangeMessage(stream)
	finishStream(t, stream)
	testutil.WaitUntil(t, "the connection closes", func() bool { return backend.open.Load() == 0 })
}

func TestCountsSurviveANewInstance(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	old := c.startBackends(0)[0]
	client := dial(t, c.servers)
	var streams []testpb.TestService_FullDuplexCallClient
	for range 100 {
		streams = append(streams, client.openStream())
	}
	added := c.startBackends(0)[0]
	client.waitForBackend(added)
	const newStreamCount = 8 // Even at its initial slow-start weight of 10%, these streams leave it less loaded.
	for range newStreamCount {
		streams = append(streams, client.openStream())
	}
	if actual := added.streams.Load(); actual != newStreamCount {
		t.Errorf("the new instance received %d of %d streams while the old one held 100", actual, newStreamCount)
	}

	// If one stream were still counted, sequential calls would all go to the other instance.
	for _, stream := range streams {
		finishStream(t, stream)
	}
	testutil.WaitUntil(t, "single calls are shared evenly", func() bool {
		share := client.measureShare(old, 1, 200)
		return share > 0.4 && share < 0.6
	})
}

func TestLoadChangesOpenNoConnections(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	c := newCluster(t)
	backends := c.startBackends(0, 0)
	client := dial(t, c.servers)
	for round := range 4 {
		for load := range 250 {
			c.setLoad(backends[load%2], 200+load)
		}
		c.setLoad(backends[round%2], 0)
		client.waitForPreference(backends[round%2])
	}
	for _, b := range backends {
		if n := b.accepted.Load(); n != 1 {
			t.Errorf("%s received %d connections", b.address, n)
		}
	}
}
