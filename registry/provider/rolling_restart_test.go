package provider

import (
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/usherlb/usher/balancer"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/zoo/zootest"
)

// All servers are replaced at once while the client is partitioned from ZooKeeper, so only the old servers'
// shutdown delay prevents errors.
func TestRollingEveryServerFailsNoCall(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	zk := zootest.Start(t)
	reg, delayed := connectRegistry(t, zk), zootest.NewProxy(t, zk)
	startServers := func() []*server {
		return []*server{
			startServer(t, newProvider(reg, WithLinger(4*time.Second)), listenOnLoopback()),
			startServer(t, newProvider(reg, WithLinger(4*time.Second)), listenOnLoopback()),
		}
	}
	old := startServers()
	waitForView(t, reg, hasInstanceCount(2))

	conn := testutil.Must(balancer.NewClient(connectRegistry(t, delayed.Addr()), service, plaintext, grpc.WithDisableRetry()))
	defer conn.Close()
	var (
		callers errgroup.Group
		calls   atomic.Int64
		stopped atomic.Bool
	)
	for range 4 {
		callers.Go(func() error {
			for !stopped.Load() {
				if _, err := testpb.NewTestServiceClient(conn).UnaryCall(t.Context(), &testpb.SimpleRequest{}); err != nil {
					stopped.Store(true)
					return err
				}
				calls.Add(1)
				time.Sleep(time.Millisecond)
			}
			return nil
		})
	}
	waitForCalls := func() {
		target := calls.Load() + 100
		testutil.WaitUntil(t, "100 more calls succeed", func() bool { return calls.Load() >= target || stopped.Load() })
	}
	waitForCalls()

	delayed.Partition()
	replacements := startServers()
	waitForView(t, reg, hasInstanceCount(4))
	for _, s := range old {
		s.cancel()
	}
	waitForView(t, reg, func(v *registry.View) bool { return len(v.Left) == 2 })
	waitForCalls()
	delayed.Heal()
	for _, s := range old {
		if err := s.waitForExit(t); err != nil {
			t.Error(err)
		}
	}
	waitForCalls()

	stopped.Store(true)
	if err := callers.Wait(); err != nil {
		t.Errorf("a call failed after %d: %v", calls.Load(), err)
	}
	for _, s := range replacements {
		s.srv.Stop() // skips their shutdown delay
	}
}
