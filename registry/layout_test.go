package registry

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

// chainedLayout is a layout whose nodes depend on each other: /map/<service> names a
// directory, whose children are named "address,variant". Tags come from a lookup.
type chainedLayout struct{}

var chainedStart = time.Unix(1700000000, 0).UTC()

func (chainedLayout) ID() (string, error) { return "chained", nil }

func (chainedLayout) Indexes() []Index {
	return []Index{{Path: "/map"}, {Path: "/aliases", Service: strings.ToLower}}
}

func (chainedLayout) StartWatch(service string, wc *WatchContext) {
	wc.RunAsync(func(context.Context) func() {
		time.Sleep(50 * time.Millisecond)
		return func() { wc.SetTags(&TagRule{Header: "tag"}) }
	})
	stop, listed := func() {}, map[string]bool{}
	wc.WatchData("/map/"+service, func(dir []byte) {
		stop()
		for name := range listed {
			wc.Remove(name)
		}
		if len(dir) == 0 {
			return
		}
		stop = wc.WatchNames(string(dir), func(update zoo.CacheUpdate) {
			for _, name := range update.Removed {
				wc.Remove(name)
			}
			for _, child := range update.Changed {
				listed[child.Name] = true
				address, variant, _ := strings.Cut(child.Name, ",")
				wc.Put(child.Name, Instance{
					Address: address, Variant: variant, Protocol: "other", Path: "p",
					Headers: map[string]string{"group": variant}, Started: chainedStart, WarmUp: time.Minute,
				}, 0)
			}
		})
	})
}

func (chainedLayout) Encode(inst Instance) (NodeSet, error) {
	if inst.Variant == "bad" {
		return NodeSet{}, errors.New("bad variant")
	}
	return NodeSet{
		Nodes: map[string][]byte{fmt.Sprintf("/dir/%s,%s", inst.Address, inst.Variant): nil},
		Prepare: func(ctx context.Context, z *zoo.Client) error {
			_, err := z.Create(ctx, "/map/"+inst.Service, []byte("/dir"), zoo.Persistent, zoo.WithParents())
			if errors.Is(err, zoo.ErrNodeExists) {
				return nil
			}
			return err
		},
	}, nil
}

func hasVariants(expected string) func(*View) bool {
	return func(v *View) bool {
		var actual string
		for _, inst := range v.Instances {
			actual += inst.Variant
		}
		return actual == expected
	}
}

func TestLayoutRegistersRecoversAndLeaves(t *testing.T) {
	t.Parallel()
	c := connectClient(t, zootest.Start(t))
	w, err := c.Watch("a$b", From(chainedLayout{}))
	testutil.RequireNoError(t, err)
	waitForNext(t, w.Next, hasVariants(""))
	w, err = c.Watch("s", From(chainedLayout{}))
	testutil.RequireNoError(t, err)
	inst := Instance{Service: "s", Address: "localhost:1", Variant: "a"}
	r, err := c.Register(inst, OnlyIn(chainedLayout{}))
	testutil.RequireNoError(t, err)
	waitForNext(t, w.Next, hasVariants("a"))
	waitForNext(t, startWatcher(t, c, "s").Next, hasAddresses())

	testutil.RequireNoError(t, c.Zoo().Delete(t.Context(), "/map/s", zoo.AnyVersion))
	testutil.RequireNoError(t, c.Zoo().Delete(t.Context(), "/dir/localhost:1,a", zoo.AnyVersion))
	testutil.WaitUntil(t, "the preparation is repeated", func() bool {
		_, exists, _ := c.Zoo().Exists(t.Context(), "/map/s")
		return exists
	})

	inst.Variant = "bad"
	if err := r.Update(inst); err == nil {
		t.Error("an update that the layout rejects was accepted")
	}
	inst.Variant = "b"
	testutil.RequireNoError(t, r.Update(inst))
	testutil.RequireNoError(t, r.Wait(t.Context()))
	waitForNext(t, w.Next, hasVariants("b"))
	testutil.RequireNoError(t, r.Leave(t.Context()))
	if _, exists, err := c.Zoo().Exists(t.Context(), "/dir/localhost:1,b"); exists || err != nil {
		t.Errorf("after Leave: exists %v, %v", exists, err)
	}
	waitForNext(t, w.Next, hasVariants(""))
}

func TestLayoutFirstViewIsCompleteAndSavedInSnapshot(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	c := connectClient(t, zootest.Start(t), WithStateDir(dir))
	createNode(t, c, "/map/s", "/dir")
	for _, name := range []string{"localhost:1,b", "localhost:1,a", "LOCALHOST:1,a", "nonsense", "localhost:2,é"} {
		createNode(t, c, "/dir/"+name, "")
	}
	w, err := c.Watch("s", From(chainedLayout{}))
	testutil.RequireNoError(t, err)
	view := waitForNext(t, w.Next, func(*View) bool { return true })
	if !hasVariants("ab")(view) || view.Tags == nil || len(view.Problems) != 2 {
		t.Fatalf("the first view is %+v", view)
	}
	w.Close()
	saved, _, err := newSnapshotFile(dir, c.Zoo().Ensemble(), watchKey{chainedLayout{}, "chained", "s"}).read(time.Now())
	testutil.RequireNoError(t, err)
	if !reflect.DeepEqual(saved["s"].Instances, view.Instances) || !reflect.DeepEqual(saved["s"].Tags, view.Tags) {
		t.Errorf("saved %+v, expected %+v", saved["s"], view)
	}
	if _, _, err := newSnapshotFile(dir, c.Zoo().Ensemble(), newNativeKey("s")).read(time.Now()); err == nil {
		t.Error("the native service of that name has the same snapshot")
	}
}

func TestServiceIsWatchedWhileAnyIndexListsIt(t *testing.T) {
	t.Parallel()
	c := connectClient(t, zootest.Start(t))
	for _, path := range []string{"/map/s", "/map/t", "/aliases/S"} {
		createNode(t, c, path, "")
	}
	w, err := c.WatchAll(From(chainedLayout{}))
	testutil.RequireNoError(t, err)
	waitForNext(t, w.Next, func(all *Catalog) bool { return len(all.Services) == 2 })
	testutil.RequireNoError(t, c.Zoo().Delete(t.Context(), "/map/s", zoo.AnyVersion))
	testutil.RequireNoError(t, c.Zoo().Delete(t.Context(), "/map/t", zoo.AnyVersion))
	if all := waitForNext(t, w.Next, func(all *Catalog) bool { return all.Services["t"] == nil }); all.Services["s"] == nil {
		t.Error("a service was removed while an index listed it")
	}
	testutil.RequireNoError(t, c.Zoo().Delete(t.Context(), "/aliases/S", zoo.AnyVersion))
	waitForNext(t, w.Next, func(all *Catalog) bool { return len(all.Services) == 0 })
}
