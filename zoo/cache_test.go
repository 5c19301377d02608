package zoo_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

// cacheReplica reconstructs a parent's children from a cache's updates.
type cacheReplica struct {
	treeClient
	mu       sync.Mutex
	children map[string]string
	sizes    []int // after each update
}

func (z treeClient) newCacheReplica(set *zoo.CacheSet, parent string) *cacheReplica {
	m := &cacheReplica{treeClient: z, children: map[string]string{}}
	z.t.Cleanup(set.Watch(parent, func(update zoo.CacheUpdate) {
		m.mu.Lock()
		defer m.mu.Unlock()
		for _, name := range update.Removed {
			delete(m.children, name)
		}
		for _, child := range update.Changed {
			m.children[child.Name] = string(child.Data)
		}
		m.sizes = append(m.sizes, len(m.children))
	}).Close)
	return m
}

// waitForChildren waits until the replica equals expected, and returns its sizes so far.
func (m *cacheReplica) waitForChildren(expected map[string]string) (sizes []int) {
	m.t.Helper()
	testutil.WaitUntil(m.t, fmt.Sprintf("the cache holds %.200s", fmt.Sprint(expected)), func() bool {
		m.mu.Lock()
		defer m.mu.Unlock()
		sizes = slices.Clone(m.sizes)
		return len(sizes) > 0 && maps.Equal(m.children, expected)
	})
	return sizes
}

func (z treeClient) createChildren(parent string, n int) map[string]string {
	z.create(parent, "")
	children := map[string]string{}
	var ops []zoo.Op
	for i := range n {
		children[strconv.Itoa(i)] = "0"
		ops = append(ops, zoo.CreateOp(parent+"/"+strconv.Itoa(i), []byte("0"), zoo.Persistent))
	}
	_, err := z.Multi(z.t.Context(), ops...)
	testutil.RequireNoError(z.t, err)
	return children
}

func TestCacheWatchesMissingAndRecreatedParent(t *testing.T) {
	t.Parallel()
	z := openTreeClient(t, zootest.Start(t), 0)
	m := z.newCacheReplica(zoo.NewCacheSet(z.Client), "/a/group")
	m.waitForChildren(nil)
	for _, data := range []string{"first", "second"} {
		z.create("/a/group/x", data)
		m.waitForChildren(map[string]string{"x": data})
		testutil.RequireNoError(t, z.DeleteTree(t.Context(), "/a"))
		m.waitForChildren(nil)
	}
}

func TestCacheReadsANewChildOnce(t *testing.T) {
	t.Parallel()
	servers := zootest.Start(t)
	proxy := zootest.NewProxy(t, servers)
	z := openTreeClient(t, servers, 0)
	expected := z.createChildren("/group", 2000)
	m := z.newCacheReplica(zoo.NewCacheSet(openTreeClient(t, proxy.Addr(), 0).Client), "/group")
	if sizes := m.waitForChildren(expected); len(sizes) != 1 {
		t.Errorf("the first read came in updates of sizes %v", sizes)
	}
	initialReads := proxy.Requests().Reads
	z.create("/group/new", "0")
	expected["new"] = "0"
	m.waitForChildren(expected)
	const rejectedBatchSize = 60 // by a server without multiRead
	if joined := proxy.Requests().Reads - initialReads; initialReads > 2005+rejectedBatchSize || joined != 2 {
		t.Errorf("%d reads for 2000 children, then %d for one more", initialReads, joined)
	}
}

func TestCacheCoalescesListings(t *testing.T) {
	t.Parallel()
	servers := zootest.Start(t)
	proxy := zootest.NewProxy(t, servers)
	z := openTreeClient(t, servers, 0)
	expected := z.createChildren("/group", 2000)
	m := z.newCacheReplica(zoo.NewCacheSet(openTreeClient(t, proxy.Addr(), 0).Client), "/group")
	m.waitForChildren(expected)
	const joins, minInterval = 50, 55 * time.Millisecond // at this size
	start, before := time.Now(), proxy.Requests().Reads
	for i := range joins {
		name := fmt.Sprint("new", i)
		z.create("/group/"+name, "0")
		expected[name] = "0"
		time.Sleep(5 * time.Millisecond) // long enough for a listing
	}
	m.waitForChildren(expected)
	if listings, elapsed := proxy.Requests().Reads-before-joins, time.Since(start); listings > 1+int(elapsed/minInterval) {
		t.Errorf("%d listings in %v", listings, elapsed)
	}
}

func TestCachesShareRateLimitExceptForListings(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	servers := zootest.Start(t)
	proxy := zootest.NewProxy(t, servers)
	z := openTreeClient(t, servers, 0)
	set := zoo.NewCacheSet(openTreeClient(t, proxy.Addr(), 0).Client)
	older, newer := z.createChildren("/older", 100), z.createChildren("/newer", 100)
	olderReplica, newerReplica := z.newCacheReplica(set, "/older"), z.newCacheReplica(set, "/newer")
	olderReplica.waitForChildren(older)
	newerReplica.waitForChildren(newer)

	start, before := time.Now(), proxy.Requests().Reads
	var ops []zoo.Op
	for _, parent := range []string{"/older/", "/newer/"} {
		for name := range older {
			ops = append(ops, zoo.SetOp(parent+name, []byte("1"), zoo.AnyVersion))
			older[name], newer[name] = "1", "1"
		}
	}
	_, err := z.Multi(t.Context(), append(ops, zoo.CreateOp("/newer/joined", []byte("1"), zoo.Persistent))...)
	testutil.RequireNoError(t, err)
	testutil.WaitUntil(t, "the new child is seen", func() bool {
		newerReplica.mu.Lock()
		defer newerReplica.mu.Unlock()
		return newerReplica.children["joined"] == "1"
	})
	if reads := proxy.Requests().Reads - before; reads >= 200 {
		t.Errorf("a new child waited for %d reads", reads)
	}
	newer["joined"] = "1"
	newerReplica.waitForChildren(newer)
	if reads := proxy.Requests().Reads - before; reads != 202 {
		t.Errorf("the newest change arrived after %d reads, expected all 202", reads)
	}
	olderReplica.waitForChildren(older)
	if elapsed := time.Since(start); elapsed < 3500*time.Millisecond {
		t.Errorf("200 changes were read in %v", elapsed)
	}
}

func TestCacheReportsReplacementAtomically(t *testing.T) {
	t.Parallel()
	z := openTreeClient(t, zootest.Start(t), 0)
	z.create("/group/0", "")
	m := z.newCacheReplica(zoo.NewCacheSet(z.Client), "/group")
	m.waitForChildren(map[string]string{"0": ""})
	for i := 0; i < 60; {
		for range 3 {
			_, err := z.Multi(t.Context(),
				zoo.DeleteOp("/group/"+strconv.Itoa(i), zoo.AnyVersion),
				zoo.CreateOp("/group/"+strconv.Itoa(i+1), nil, zoo.Persistent))
			testutil.RequireNoError(t, err)
			i++
		}
		if sizes := m.waitForChildren(map[string]string{strconv.Itoa(i): ""}); slices.Min(sizes) != 1 || slices.Max(sizes) != 1 {
			t.Fatalf("sizes were %v", sizes)
		}
	}
}

func TestCacheConvergesThroughChurnAndFaults(t *testing.T) {
	t.Parallel()
	servers := zootest.Start(t)
	proxy := zootest.NewProxy(t, servers)
	z := openTreeClient(t, servers, 0)
	expected := z.createChildren("/group", 10)
	m := z.newCacheReplica(zoo.NewCacheSet(openTreeClient(t, proxy.Addr(), 0).Client), "/group")
	random := rand.New(rand.NewPCG(1, 2))
	for _, fault := range []func(){func() {}, proxy.Cut, proxy.Expire} {
		m.waitForChildren(expected)
		fault()
		for range 100 {
			name, data := strconv.Itoa(random.IntN(20)), strconv.Itoa(random.Int())
			switch _, exists := expected[name]; {
			case !exists:
				z.create("/group/"+name, data)
				expected[name] = data
			case random.IntN(2) == 0:
				z.set("/group/"+name, data)
				expected[name] = data
			default:
				testutil.RequireNoError(t, z.Delete(t.Context(), "/group/"+name, zoo.AnyVersion))
				delete(expected, name)
			}
		}
	}
	if sizes := m.waitForChildren(expected); slices.Contains(sizes, 0) {
		t.Errorf("a fault emptied the cache: sizes were %v", sizes)
	}
}
