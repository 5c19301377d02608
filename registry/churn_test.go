package registry

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestChurnAndAMalformedNodeHideNoOtherInstance(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	servers := zootest.Start(t)
	admin := connectClient(t, servers)
	createNode(t, admin, "/servers/s/steady", `{"address":"localhost:1"}`)
	createNode(t, admin, "/servers/s/bad", `{"address":`)
	w := startWatcher(t, connectClient(t, servers), "s")
	waitForNext(t, w.Next, hasAddresses("localhost:1"))

	// These nodes exist for one round trip, so many are deleted between the listing and the read.
	var churn sync.WaitGroup
	defer churn.Wait()
	churn.Go(func() {
		var workers sync.WaitGroup
		for worker := range 8 {
			workers.Go(func() {
				for i := range 100 {
					path := fmt.Sprintf("/servers/s/%d-%d", worker, i)
					_, err := admin.Zoo().Create(t.Context(), path, fmt.Appendf(nil, `{"address":"localhost:%d"}`, 100+worker), zoo.Ephemeral)
					if err == nil {
						err = admin.Zoo().Delete(t.Context(), path, zoo.AnyVersion)
					}
					if err != nil {
						t.Error(err)
						return
					}
				}
			})
		}
		workers.Wait()
		if _, err := admin.Register(Instance{Service: "s", Address: "localhost:2"}); err != nil {
			t.Error(err)
		}
	})
	waitForNext(t, w.Next, func(v *View) bool {
		if len(v.Instances) == 0 || v.Instances[0].Address != "localhost:1" || v.Err != nil ||
			len(v.Problems) != 1 || !strings.Contains(v.Problems[0].Error(), "/servers/s/bad") {
			t.Fatalf("got %+v", v)
		}
		return hasAddresses("localhost:1", "localhost:2")(v)
	})
}

func TestWatcherReadsAreProportionalToChanges(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	const instanceCount, watcherCount = 200, 50
	servers := zootest.Start(t)
	proxy := zootest.NewProxy(t, servers)
	providers := connectClient(t, servers)
	var old []*Registration
	for i := range instanceCount {
		old = append(old, registerInstance(t, providers, "s", fmt.Sprint("localhost:", 1000+i)))
	}
	var watchers []*Watcher
	for range watcherCount {
		w := startWatcher(t, connectClient(t, proxy.Addr()), "s")
		waitForNext(t, w.Next, func(v *View) bool { return len(v.Instances) == instanceCount })
		watchers = append(watchers, w)
	}

	start, before := time.Now(), proxy.Requests().Reads
	var successors []string
	for batch := range slices.Chunk(old, 10) {
		var rolling errgroup.Group
		for _, r := range batch {
			address := fmt.Sprint("localhost:", 2000+len(successors))
			successors = append(successors, address)
			rolling.Go(func() error {
				_, err := providers.Register(Instance{Service: "s", Address: address})
				return errors.Join(err, r.Leave(t.Context()))
			})
		}
		testutil.RequireNoError(t, rolling.Wait())
	}
	for _, w := range watchers {
		waitForNext(t, w.Next, hasAddresses(successors...))
	}
	// Each replacement creates two nodes, which are read once. The other reads are listings, at least 10 ms apart.
	reads, elapsed := (proxy.Requests().Reads-before)/watcherCount, time.Since(start)
	if limit := 2*instanceCount + min(2*instanceCount, 15+int(elapsed/(10*time.Millisecond))); reads > limit {
		t.Errorf("a watcher made %d reads in %v, expected at most %d", reads, elapsed, limit)
	}
}

func TestCounterWritesAreCappedWhateverTheRateOfChange(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	servers := zootest.Start(t)
	proxy := zootest.NewProxy(t, servers)
	start := time.Now()
	r := registerInstance(t, connectClient(t, proxy.Addr()), "s", "localhost:1")
	before, random := proxy.Requests().Writes, rand.New(rand.NewPCG(1, 2))
	testutil.WaitUntil(t, "two loads are written", func() bool {
		for range 100 {
			testutil.RequireNoError(t, r.Update(Instance{Address: "localhost:1", Load: new(1 << random.IntN(29))}))
		}
		return proxy.Requests().Writes-before >= 2
	})
	if writes, elapsed := proxy.Requests().Writes-before, time.Since(start); writes > int(elapsed/counterInterval) {
		t.Errorf("%d writes in %v", writes, elapsed)
	}
}

func TestViewBuilderListsNewestNodePerAddress(t *testing.T) {
	type node struct{ port, created, load int }
	builder, random := newViewBuilder("s", slog.New(slog.DiscardHandler)), rand.New(rand.NewPCG(3, 4))
	nodes, zxid := map[string]node{}, 0
	for step := range 1000 {
		var update zoo.CacheUpdate
		for _, i := range random.Perm(30)[:random.IntN(6)] {
			name := fmt.Sprint(i)
			n, exists := nodes[name]
			switch choice := random.IntN(4); {
			case choice == 0:
				delete(nodes, name)
				update.Removed = append(update.Removed, name)
				continue
			case choice == 1 || !exists:
				zxid++
				n = node{port: 10 + random.IntN(15), created: zxid}
			case choice == 2:
				n.port = 10 + random.IntN(15)
			}
			n.load = random.IntN(1000)
			nodes[name] = n
			data := fmt.Appendf(nil, `{"address":"localhost:%d","load":%d}`, n.port, n.load)
			update.Changed = append(update.Changed, zoo.Child{Name: name, Data: data, Stat: zoo.Stat{Czxid: int64(n.created)}})
		}
		newest := map[int]node{}
		for _, n := range nodes {
			if n.created > newest[n.port].created {
				newest[n.port] = n
			}
		}
		builder.putNative(update, time.Now())
		view, _ := builder.buildView(0, nil, time.Now())
		if !slices.EqualFunc(view.Instances, slices.Sorted(maps.Keys(newest)), func(inst Instance, port int) bool {
			return inst.Address == fmt.Sprint("localhost:", port) && *inst.Load == newest[port].load
		}) {
			t.Fatalf("step %d: got %+v, expected %v", step, view.Instances, newest)
		}
	}
}
