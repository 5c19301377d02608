package zoo

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/usherlb/usher/internal/testutil"
)

func TestWatchDataYieldsEveryState(t *testing.T) {
	r := newClientFixture(t, 0)
	next, stop := iter.Pull2(r.client.WatchData(r.ctx, "/a/n"))
	defer stop()
	expect := func(exists bool, data string) {
		t.Helper()
		if v, err, _ := next(); err != nil || v.Exists != exists || string(v.Data) != data {
			t.Fatalf("actual %+v, %v; expected %v, %q", v, err, exists, data)
		}
	}
	expect(false, "")
	r.create(r.directClient, "/a/n", "created", Persistent)
	expect(true, "created")
	for i, fault := range []func(){func() {}, r.proxy.Cut, func() {}, r.proxy.Expire, func() {}} {
		fault()
		_, err := r.directClient.Set(r.ctx, "/a/n", fmt.Append(nil, i), AnyVersion)
		testutil.RequireNoError(t, err)
		expect(true, fmt.Sprint(i))
	}
	testutil.RequireNoError(t, r.directClient.DeleteTree(r.ctx, "/a"))
	expect(false, "")
	go r.client.Close()
	_, err, _ := next()
	requireErrorIs(t, err, ErrClosed)
	if _, _, more := next(); more {
		t.Fatal("the watch went on after an error")
	}
}

func TestWatchChildrenOutlivesItsNode(t *testing.T) {
	r := newClientFixture(t, 0)
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	next, stop := iter.Pull2(r.client.WatchChildren(ctx, "/p"))
	defer stop()
	expect := func(change []Op, expected ...string) {
		t.Helper()
		_, err := r.directClient.Multi(r.ctx, change...)
		testutil.RequireNoError(t, err)
		if names, err, _ := next(); err != nil || !slices.Equal(names, expected) {
			t.Fatalf("actual %q, %v; expected %q", names, err, expected)
		}
	}
	create := []Op{CreateOp("/p", nil, Persistent), CreateOp("/p/b", nil, Persistent)}
	expect(nil)
	expect(create, "b")
	expect([]Op{CreateOp("/p/a", nil, Persistent)}, "a", "b")
	expect([]Op{DeleteOp("/p/a", 0), DeleteOp("/p/b", 0), DeleteOp("/p", 0)})
	expect(create, "b")
	cancel()
	_, err, _ := next()
	requireErrorIs(t, err, context.Canceled)
}

func TestWatchesLeakNoSubscriptions(t *testing.T) {
	r := newClientFixture(t, 0)
	r.create(r.client, "/n", "", Persistent)
	for _, path := range []string{"/n", "/missing"} {
		for _, err := range r.client.WatchData(r.ctx, path) {
			testutil.RequireNoError(t, err)
			break
		}
		for _, err := range r.client.WatchChildren(r.ctx, path) {
			testutil.RequireNoError(t, err)
			break
		}
	}
	var calls atomic.Int32
	sub := &subscriber{notify: func() { calls.Add(1) }}
	_, _, err := r.client.getAndWatch(r.ctx, "/missing", sub)
	requireErrorIs(t, err, ErrNoNode)
	for range 3 {
		_, _, err = r.client.getAndWatch(r.ctx, "/n", sub)
		testutil.RequireNoError(t, err)
	}
	if n := r.client.watches.countSubscriptions(); n != 1 {
		t.Fatalf("%d subscriptions, expected 1", n)
	}
	for range 2 {
		_, err = r.client.Set(r.ctx, "/n", nil, AnyVersion) // its event precedes its reply
		testutil.RequireNoError(t, err)
	}
	if n := r.client.watches.countSubscriptions(); n != 0 || calls.Load() != 1 {
		t.Fatalf("%d subscriptions and %d notifications, expected 0 and 1", n, calls.Load())
	}
}
