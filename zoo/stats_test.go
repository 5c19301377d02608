package zoo

import (
	"testing"

	"github.com/usherlb/usher/internal/testutil"
)

func TestStatsCounters(t *testing.T) {
	testutil.SkipIfShort(t)
	r := newClientFixture(t, 0)
	waitForStats := func(description string, stats Stats) {
		t.Helper()
		r.waitUntil(description, func() bool { return r.client.Stats() == stats })
	}
	waitForStats("a new client", Stats{State: Connected, Sessions: 1})

	watches := r.client.NewWatches()
	for range 2 {
		_, _, err := watches.Exists(r.ctx, "/a")
		testutil.RequireNoError(t, err)
	}
	waitForStats("two reads that share a watch", Stats{State: Connected, Sessions: 1, Requests: 2, Watches: 1})
	watches.Close()
	waitForStats("no watch", Stats{State: Connected, Sessions: 1, Requests: 2})

	r.proxy.Cut()
	waitForStats("a reconnection", Stats{State: Connected, Sessions: 1, Reconnects: 1, Requests: 2})
	r.proxy.Expire()
	r.waitUntil("a second session", func() bool { return r.client.Stats().Sessions == 2 })

	r.proxy.Partition()
	done := make(chan struct{})
	go func() {
		defer close(done)
		_, _, _ = r.client.Exists(r.ctx, "/a")
	}()
	r.waitUntil("a request in flight", func() bool { return r.client.Stats().InFlight == 1 })
	r.proxy.Heal()
	<-done

	testutil.RequireNoError(t, r.client.Close())
	if actual := r.client.Stats(); actual.State != Closed || actual.InFlight != 0 {
		t.Errorf("after Close: %+v", actual)
	}
}
