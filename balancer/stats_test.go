package balancer_test

import (
	"testing"

	"google.golang.org/grpc"

	"github.com/usherlb/usher/balancer"
	"github.com/usherlb/usher/internal/testutil"
)

// Stats covers the whole process, so this test is not parallel.
func TestStatsCoverEveryConnectionUntilItCloses(t *testing.T) {
	c := newCluster(t)
	t.Setenv("USHER_ZK", c.servers)
	backend := c.startBackends(0)[0]
	clients := []*client{dial(t, c.servers), dialURL(t, "zk:///orders"), dialURL(t, "zk://"+c.servers+"/orders")}
	expected := func(calls uint64, inFlight int) {
		t.Helper()
		actual := balancer.Stats()["orders"]
		if len(actual) != 1 || actual[0].Address != backend.address || actual[0].Calls != calls || actual[0].InFlight != inFlight {
			t.Fatalf("Stats = %+v, expected %d calls and %d in flight", actual, calls, inFlight)
		}
	}
	for _, client := range clients {
		testutil.Must(client.call(testutil.Timeout, grpc.WaitForReady(true)))
	}
	expected(3, 0)
	stream := clients[2].openStream()
	expected(3, 1)

	// The calls of a closed connection stay in the totals, including those since the last read.
	for i, client := range clients[:2] {
		testutil.Must(client.call(testutil.Timeout))
		testutil.RequireNoError(t, client.conn.Close())
		expected(uint64(4+i), 1)
	}

	successor := c.startBackends(0)[0]
	c.markLeaving(backend)
	testutil.RequireNoError(t, stream.CloseSend())
	_, _ = stream.Recv() // A removed instance is listed until its calls end.
	testutil.WaitUntil(t, "only the new instance is listed", func() bool {
		actual := balancer.Stats()["orders"]
		return len(actual) == 1 && actual[0].Address == successor.address
	})
	testutil.RequireNoError(t, clients[2].conn.Close())
	if actual := balancer.Stats(); len(actual) != 0 {
		t.Errorf("with every connection closed: %+v", actual)
	}
}
