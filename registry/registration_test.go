package registry

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestRegisterUpdateLeaveClose(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	c := connectClient(t, zootest.Start(t))
	w := startWatcher(t, c, "orders")
	waitForNext(t, w.Next, hasAddresses())
	r := registerInstance(t, c, "orders", "localhost:1")
	inst := waitForNext(t, w.Next, hasAddresses("localhost:1")).Instances[0]
	if inst.Service != "orders" || inst.Protocol != ProtocolGRPC || *inst.Weight != DefaultWeight || inst.Load != nil {
		t.Errorf("got %+v", inst)
	}

	first := r.node.Path()
	inst.Load = new(7)
	testutil.RequireNoError(t, r.Update(inst))
	waitForNext(t, w.Next, func(v *View) bool { return v.Instances[0].Load != nil })
	if r.node.Path() != first {
		t.Error("a change of load made a new znode")
	}
	inst.Weight = new(5)
	testutil.RequireNoError(t, r.Update(inst))
	testutil.RequireNoError(t, r.Wait(t.Context()))
	waitForNext(t, w.Next, func(v *View) bool { return *v.Instances[0].Weight == 5 })
	if r.node.Path() == first {
		t.Error("a change of weight kept the znode")
	}
	if err := r.Update(Instance{Service: "other", Address: "localhost:1"}); err == nil {
		t.Error("the service was changed")
	}

	testutil.RequireNoError(t, r.Leave(t.Context()))
	if view := waitForNext(t, w.Next, hasAddresses()); !slices.Equal(view.Left, []string{"localhost:1"}) {
		t.Errorf("Left = %v", view.Left)
	}
	if err := r.Update(inst); err == nil {
		t.Error("an instance that left was updated")
	}
	testutil.RequireNoError(t, r.Close())
	testutil.RequireNoError(t, r.Close())
	if names, _, err := c.Zoo().Children(t.Context(), "/servers/orders"); err != nil || len(names) > 0 {
		t.Errorf("after Close: %v, %v", names, err)
	}
}

func TestRegisterRejectsInvalidInstances(t *testing.T) {
	t.Parallel()
	c := connectClient(t, zootest.Start(t))
	for _, inst := range []Instance{
		{Address: "localhost:1"},
		{Service: "../x", Address: "localhost:1"},
		{Service: "s", Address: "0.0.0.0:1"},
		{Service: "s", Address: "localhost:1", Metadata: map[string]string{"k": strings.Repeat("v", maxDocumentBytes)}},
	} {
		if _, err := c.Register(inst); err == nil {
			t.Errorf("%q at %q was accepted", inst.Service, inst.Address)
		}
	}
}

func TestDelayedWatcherDistinguishesDeregistrationFromExpiry(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	servers := zootest.Start(t)
	slow, expiring := zootest.NewProxy(t, servers), zootest.NewProxy(t, servers)
	deliberate := connectClient(t, servers)
	registerInstance(t, deliberate, "s", "localhost:1")
	registerInstance(t, connectClient(t, expiring.Addr()), "s", "localhost:2")
	w := startWatcher(t, connectClient(t, slow.Addr()), "s")
	waitForNext(t, w.Next, hasAddresses("localhost:1", "localhost:2"))

	slow.Partition()
	defer time.AfterFunc(100*time.Millisecond, slow.Heal).Stop()
	testutil.RequireNoError(t, deliberate.Close())
	expiring.Partition()
	expiring.Expire()
	if view := waitForNext(t, w.Next, hasAddresses()); !slices.Equal(view.Left, []string{"localhost:1"}) {
		t.Errorf("Left = %v", view.Left)
	}
	expiring.Heal()
	waitForNext(t, w.Next, hasAddresses("localhost:2"))
}

func TestCountersAreWrittenOnlyWhenTheyChange(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	servers := zootest.Start(t)
	proxy := zootest.NewProxy(t, servers)
	var load, samples atomic.Int64
	load.Store(40)
	start := time.Now()
	registerInstance(t, connectClient(t, proxy.Addr()), "s", "localhost:1", WithCounters(func() (int, int) {
		samples.Add(1)
		return int(load.Load()), 2
	}))
	w := startWatcher(t, connectClient(t, servers), "s")
	waitForNext(t, w.Next, func(v *View) bool { return *v.Instances[0].Load == 40 && *v.Instances[0].Connections == 2 })

	before := proxy.Requests().Writes
	testutil.WaitUntil(t, "a steady load is sampled twice", func() bool { return samples.Load() >= 3 })
	load.Store(-1)
	waitForNext(t, w.Next, func(v *View) bool { return *v.Instances[0].Load == 0 })
	if writes := proxy.Requests().Writes - before; writes != 1 {
		t.Errorf("%d writes for one change", writes)
	}
	if n, elapsed := samples.Load(), time.Since(start); time.Duration(n-1)*time.Second > elapsed {
		t.Errorf("%d samples in %v", n, elapsed)
	}
}

func TestNothingHangsWithoutZooKeeper(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	proxy := zootest.NewProxy(t, zootest.Start(t))
	registered := connectClient(t, proxy.Addr())
	registerInstance(t, registered, "s", "localhost:1")
	proxy.Partition()
	if err := registered.Close(); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Close with ZooKeeper unreachable = %v", err)
	}

	c := connectClient(t, proxy.Addr())
	r, err := c.Register(Instance{Service: "s", Address: "localhost:2"})
	testutil.RequireNoError(t, err)
	w := startWatcher(t, c, "s")
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, nextErr := w.Next(ctx, nil)
	for _, err := range []error{r.Wait(ctx), nextErr} {
		if !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), c.Zoo().Ensemble()) {
			t.Errorf("got %v, expected a timeout that names the servers", err)
		}
	}

	testutil.RequireNoError(t, c.Close())
	_, nextErr = w.Next(t.Context(), nil)
	_, watchErr := c.WatchAll()
	_, registerErr := c.Register(Instance{Service: "s", Address: "localhost:2"})
	for i, err := range []error{nextErr, watchErr, registerErr, r.Wait(t.Context())} {
		if !errors.Is(err, ErrClosed) {
			t.Errorf("call %d after Close = %v", i, err)
		}
	}
}

func TestRegistrationAndWatchRecoverFromDataLoss(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	server := zootest.StartServer(t)
	c := connectClient(t, server.Addr(), WithSessionTimeout(time.Second))
	registerInstance(t, c, "s", "localhost:1")
	createNode(t, c, "/servers/s/static", `{"address":"localhost:2"}`)
	all, err := c.WatchAll()
	testutil.RequireNoError(t, err)
	waitForNext(t, all.Next, func(c *Catalog) bool { return hasAddresses("localhost:1", "localhost:2")(c.Services["s"]) })
	server.Wipe()
	waitForNext(t, all.Next, func(c *Catalog) bool { return hasAddresses("localhost:1")(c.Services["s"]) })
}
