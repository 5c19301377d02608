package zoo

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/internal/wire"
)

func TestReadAndWrite(t *testing.T) {
	r := newClientFixture(t, 0)
	c, ctx := r.client, r.ctx
	_, err := c.Create(ctx, "/a/b/c", nil, Persistent)
	requireErrorIs(t, err, ErrNoNode)
	r.create(c, "/a/b/c", "one", Persistent)
	_, err = c.Create(ctx, "/a/b/c", nil, Persistent)
	requireErrorIs(t, err, ErrNodeExists)
	_, err = c.Set(ctx, "/a/b/c", nil, 7)
	requireErrorIs(t, err, ErrBadVersion)
	set, err := c.Set(ctx, "/a/b/c", []byte("two"), 0)
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, r.directClient.Sync(ctx, "/a"))
	data, stat, err := r.directClient.Get(ctx, "/a/b/c")
	if err != nil || string(data) != "two" || stat != set || stat.Version != 1 || stat.Mzxid <= stat.Czxid {
		t.Fatalf("actual %q, %+v, %v after a Set that gave %+v", data, stat, err, set)
	}
	requireErrorIs(t, c.Delete(ctx, "/a", AnyVersion), ErrNotEmpty)
	requireErrorIs(t, c.Delete(ctx, "/a/b/c", 0), ErrBadVersion)
	testutil.RequireNoError(t, c.Delete(ctx, "/a/b/c", 1))
	requireErrorIs(t, c.Delete(ctx, "/a/b/c", 1), ErrNoNode)
}

func TestCreateModes(t *testing.T) {
	testutil.SkipIfShort(t)
	r := newClientFixture(t, 0)
	name := regexp.MustCompile(`^/q/_c_[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}-(n-)?\d{10}$`)
	persistent, ephemeral := r.create(r.client, "/q/n-", "", PersistentSequential), r.create(r.client, "/q/", "", EphemeralSequential)
	if !name.MatchString(persistent) || !name.MatchString(ephemeral) {
		t.Fatalf("sequential names are %q and %q", persistent, ephemeral)
	}
	r.create(r.client, "/box", "", Container)
	r.create(r.client, "/box/e", "", Ephemeral)
	testutil.RequireNoError(t, r.client.Close())
	r.waitUntil("the container's removal", func() bool { return !r.exists("/box") })
	if !r.exists(persistent) || r.exists(ephemeral) {
		t.Fatalf("after Close, /q holds %q", r.listChildren("/q"))
	}
	_, _, err := r.client.Get(r.ctx, "/q")
	requireErrorIs(t, err, ErrClosed)
}

func TestChrootIsCreatedAndHidden(t *testing.T) {
	r := newClientFixture(t, 0)
	c := openClient(t, r.proxy.Addr()+"/x/y", 0)
	created, err := c.Create(r.ctx, "/n", nil, Persistent)
	if err != nil || created != "/n" || !r.exists("/x/y/n") {
		t.Fatalf("actual %q, %v", created, err)
	}
	paths, err := c.Multi(r.ctx, CheckOp("/", AnyVersion), CreateOp("/", nil, PersistentSequential))
	if err != nil || !slices.Equal(paths, []string{"", "/0000000001"}) {
		t.Fatalf("actual %q, %v", paths, err)
	}
	for _, path := range []string{"", "n", "/..", "/../y", "/n/", "//n", "/a\x00", "/\xff", "/😀"} {
		_, _, err := c.Get(r.ctx, path)
		requireErrorIs(t, err, ErrInvalidPath)
		requireErrorIs(t, c.DeleteTree(r.ctx, path), ErrInvalidPath)
	}
	r.create(c, "/é/日本 ..", "", Persistent)
}

func TestMultiIsAtomic(t *testing.T) {
	r := newClientFixture(t, 0)
	r.create(r.client, "/a", "", Persistent)
	_, err := r.client.Multi(r.ctx, CreateOp("/b", nil, Persistent), CheckOp("/a", 3), DeleteOp("/a", 0))
	requireErrorIs(t, err, ErrBadVersion)
	if !strings.Contains(err.Error(), `check "/a"`) || r.exists("/b") {
		t.Fatalf("actual %v, and children %q", err, r.listChildren("/"))
	}
	if _, err := r.client.Multi(r.ctx, CreateOp("/b", nil, Container)); err == nil || r.exists("/b") {
		t.Fatalf("a container in a multi gave %v", err)
	}
	paths, err := r.client.Multi(r.ctx, SetOp("/a", nil, 0), CreateOp("/b", nil, Ephemeral), DeleteOp("/a", 1))
	if err != nil || !slices.Equal(paths, []string{"", "/b", ""}) || r.exists("/a") {
		t.Fatalf("actual %q, %v", paths, err)
	}
}

func TestSizeLimit(t *testing.T) {
	r := newClientFixture(t, 0)
	largest := make([]byte, maxRequestSize-r.client.getRequestSize(r.client.toFullPath("/big"), nil))
	r.create(r.client, "/big", string(largest), Persistent)
	if data, _, err := r.client.Get(r.ctx, "/big"); err != nil || len(data) != len(largest) {
		t.Fatalf("read back %d bytes, %v", len(data), err)
	}
	_, err := r.client.Set(r.ctx, "/big", append(largest, 0), AnyVersion)
	requireErrorIs(t, err, ErrTooLarge)
	half := SetOp("/big", largest[:600_000], AnyVersion)
	_, err = r.client.Multi(r.ctx, half, half)
	requireErrorIs(t, err, ErrTooLarge)
	if status, _ := r.client.Status(); status.Epoch != 1 {
		t.Fatalf("the connection broke: %+v", status)
	}
}

func TestDeleteTree(t *testing.T) {
	r := newClientFixture(t, 0)
	var ops []Op
	for i := range 300 {
		ops = append(ops, CreateOp(fmt.Sprint("/t/a/", i), nil, Persistent), CreateOp(fmt.Sprint("/t/a/", i, "/leaf"), nil, Ephemeral))
	}
	r.create(r.directClient, "/t/a", "", Persistent)
	r.create(r.directClient, "/tt", "", Persistent)
	_, err := r.directClient.Multi(r.ctx, ops...)
	testutil.RequireNoError(t, err)
	r.dropReply(wire.OpGetChildren2)
	testutil.RequireNoError(t, r.client.DeleteTree(r.ctx, "/t"))
	if r.exists("/t") || !r.exists("/tt") {
		t.Fatalf("left %q", r.listChildren("/"))
	}
	testutil.RequireNoError(t, r.client.DeleteTree(r.ctx, "/t"))
}

func TestUpdateJSONLosesNoChange(t *testing.T) {
	r := newClientFixture(t, 0)
	type counter struct{ N int }
	var group errgroup.Group
	for i := range 16 {
		group.Go(func() error {
			_, err := UpdateJSON(r.ctx, []*Client{r.client, r.directClient}[i%2], "/json/n", func(c *counter) error { c.N++; return nil })
			return err
		})
	}
	testutil.RequireNoError(t, group.Wait())
	if actual, _, err := GetJSON[counter](r.ctx, r.client, "/json/n"); err != nil || actual.N != 16 {
		t.Fatalf("actual %+v, %v", actual, err)
	}
	refused := errors.New("refused")
	_, err := UpdateJSON(r.ctx, r.client, "/json/none", func(*counter) error { return refused })
	if !errors.Is(err, refused) || r.exists("/json/none") {
		t.Fatalf("a refused change gave %v", err)
	}
	r.create(r.client, "/json/edited", "\ufeff{\"N\": 2}\r\n", Persistent)
	if actual, _, err := GetJSON[counter](r.ctx, r.client, "/json/edited"); err != nil || actual.N != 2 {
		t.Fatalf("actual %+v, %v", actual, err)
	}
	r.create(r.client, "/json/bad", "{", Persistent)
	if _, _, err := GetJSON[counter](r.ctx, r.client, "/json/bad"); err == nil || !strings.Contains(err.Error(), "/json/bad") {
		t.Fatalf("malformed JSON gave %v", err)
	}
}

func TestReadsPipelineUpToABound(t *testing.T) {
	r := newClientFixture(t, 0)
	r.create(r.client, "/n", "x", Persistent)
	s, err := r.client.waitForSession(r.ctx)
	testutil.RequireNoError(t, err)
	r.proxy.Partition()
	var group errgroup.Group
	for range maxInFlight + 500 {
		group.Go(func() error {
			data, _, err := r.client.Get(r.ctx, "/n")
			if err == nil && string(data) != "x" {
				return fmt.Errorf("read %q", data)
			}
			return err
		})
	}
	r.waitUntil("a full pipeline", func() bool { return len(s.requestSlots) == maxInFlight })
	cancelled, cancel := context.WithCancel(r.ctx)
	go cancel()
	_, err = r.client.Set(cancelled, "/n", nil, AnyVersion)
	if !errors.Is(err, context.Canceled) || errors.Is(err, ErrUnknownOutcome) {
		t.Errorf("a write that was never sent gave %v", err)
	}
	r.proxy.Heal()
	testutil.RequireNoError(t, group.Wait())
}
