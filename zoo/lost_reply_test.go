package zoo

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/internal/wire"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestCreateHappensOnce(t *testing.T) {
	t.Parallel()
	for mode := Persistent; mode <= Container; mode++ {
		for _, lost := range []string{"request", "reply"} {
			t.Run(fmt.Sprintf("mode %d lost %s", mode, lost), func(t *testing.T) {
				r := newClientFixture(t, 0)
				r.create(r.client, "/p", "", Persistent)
				var created string
				create := func() (err error) {
					created, err = r.client.Create(r.ctx, "/p/n", []byte("mine"), mode)
					return err
				}
				switch {
				case lost == "request":
					testutil.RequireNoError(t, r.dropRequest(create))
				case mode == Container:
					r.dropReply(wire.OpCreateContainer)
					testutil.RequireNoError(t, create())
				default:
					r.dropReply(zootest.OpCreate)
					testutil.RequireNoError(t, create())
				}
				if names := r.listChildren("/p"); len(names) != 1 || "/p/"+names[0] != created {
					t.Fatalf("Create returned %q, and /p holds %q", created, names)
				}
			})
		}
	}
}

func TestLostReplyDoesNotAdoptAnotherNode(t *testing.T) {
	r := newClientFixture(t, 0)
	r.create(r.client, "/earlier", "mine", Persistent)
	for _, tc := range []struct {
		path, data string
		mode       Mode
	}{{"/earlier", "", Persistent}, {"/other", "theirs", Persistent}, {"/ephemeral", "mine", Ephemeral}} {
		if tc.data != "" {
			r.create(r.directClient, tc.path, tc.data, tc.mode)
		}
		r.dropReply(zootest.OpCreate)
		_, err := r.client.Create(r.ctx, tc.path, []byte("mine"), tc.mode)
		requireErrorIs(t, err, ErrNodeExists)
	}
}

func TestCancelledCreateLeavesNoOrphan(t *testing.T) {
	t.Parallel()
	for _, mode := range []Mode{Ephemeral, EphemeralSequential, PersistentSequential} {
		t.Run(fmt.Sprint("mode ", mode), func(t *testing.T) {
			r := newClientFixture(t, 0)
			r.create(r.client, "/p", "", Persistent)
			before := r.waitForState(Connected)
			ctx, cancel := context.WithCancel(r.ctx)
			defer cancel()
			returned := make(chan struct{})
			err := r.interruptCall(zootest.OpCreate, func() error {
				defer close(returned)
				_, err := r.client.Create(ctx, "/p/n", nil, mode)
				return err
			}, func() {
				if names := r.listChildren("/p"); len(names) != 1 {
					t.Errorf("the create left %q", names)
				}
				cancel()
				<-returned
			})
			requireErrorIs(t, err, context.Canceled)

			// A second create must neither fail on the orphan nor be mistaken for it.
			_, name := splitPath(r.create(r.client, "/p/n", "", mode))
			r.waitUntil("the clean-up", func() bool {
				r.client.mu.Lock()
				defer r.client.mu.Unlock()
				return len(r.client.cleanups) == 0
			})
			names := r.listChildren("/p")
			session := r.waitForState(Connected).Session
			if !slices.Equal(names, []string{name}) || session != before.Session {
				t.Fatalf("/p holds %q, expected only %q under the same session", names, name)
			}
		})
	}
}

func TestEphemeralCreateFailsWithItsSession(t *testing.T) {
	r := newClientFixture(t, 0)
	err := r.interruptCall(zootest.OpCreate, func() error {
		_, err := r.client.Create(r.ctx, "/e", nil, Ephemeral)
		return err
	}, r.proxy.Expire)
	requireErrorIs(t, err, ErrSessionLost)
	testutil.RequireNoError(t, r.client.Sync(r.ctx, "/"))
	if errors.Is(err, ErrUnknownOutcome) || r.exists("/e") {
		t.Fatalf("actual %v, and children %q", err, r.listChildren("/"))
	}
}

func TestVersionedSetIsNeverAppliedTwice(t *testing.T) {
	r := newClientFixture(t, 0)
	r.create(r.client, "/n", "", Persistent)
	set := func(data string, version int32) error {
		_, err := r.client.Set(r.ctx, "/n", []byte(data), version)
		return err
	}
	testutil.RequireNoError(t, r.dropRequest(func() error { return set("a", 0) }))
	r.dropReply(zootest.OpSetData)
	requireErrorIs(t, set("b", 0), ErrBadVersion)
	r.dropReply(zootest.OpSetData)
	requireErrorIs(t, set("c", 1), ErrUnknownOutcome)
	if data, stat, err := r.directClient.Get(r.ctx, "/n"); err != nil || string(data) != "c" || stat.Version != 2 {
		t.Fatalf("actual %q, %+v, %v", data, stat, err)
	}
	r.dropReply(zootest.OpSetData)
	testutil.RequireNoError(t, set("d", AnyVersion))
}

func TestDeleteKeepsRecreatedNode(t *testing.T) {
	r := newClientFixture(t, 0)
	remove := func() error { return r.client.Delete(r.ctx, "/n", AnyVersion) }
	r.create(r.client, "/n", "", Persistent)
	testutil.RequireNoError(t, r.dropRequest(remove))
	r.create(r.client, "/n", "", Persistent)
	r.dropReply(zootest.OpDelete)
	testutil.RequireNoError(t, remove())
	r.create(r.client, "/n", "", Persistent)
	requireErrorIs(t, r.interruptCall(zootest.OpDelete, remove, func() { r.create(r.directClient, "/n", "", Persistent) }), ErrUnknownOutcome)
	if !r.exists("/n") {
		t.Fatal("the successor was deleted")
	}
}

func TestMultiIsNotRetried(t *testing.T) {
	r := newClientFixture(t, 0)
	r.create(r.client, "/p", "", Persistent)
	r.dropReply(zootest.OpMulti)
	_, err := r.client.Multi(r.ctx, CreateOp("/p/n-", nil, PersistentSequential))
	requireErrorIs(t, err, ErrUnknownOutcome)
	testutil.RequireNoError(t, r.client.Sync(r.ctx, "/"))
	if names := r.listChildren("/p"); len(names) != 1 {
		t.Fatalf("/p holds %q", names)
	}
}
