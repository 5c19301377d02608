package embedded_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/embedded"
	"github.com/usherlb/usher/zoo/internal/wire"
)

const storedNodeCount = 40

// dumpNodes returns the data and stat of every node that TestBitFlipIsRefusedOrHarmless stores.
func dumpNodes(c *zk.Conn) string {
	var dump strings.Builder
	for index := range storedNodeCount {
		data, stat, err := c.Get(fmt.Sprint("/node-", index))
		fmt.Fprintf(&dump, "%q %+v %v\n", data, stat, err)
	}
	return dump.String()
}

func TestBitFlipIsRefusedOrHarmless(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	dir := t.TempDir()
	addr, stop := startEmbeddedServer(t, embedded.Config{DataDir: dir})
	c := connectClient(t, addr)
	for index := range storedNodeCount {
		testutil.Must(c.Create(fmt.Sprint("/node-", index), bytes.Repeat([]byte{byte(index)}, 100), 0, openToAllACL))
	}
	expected := dumpNodes(c)
	stop()
	original := testutil.Must(os.ReadFile(filepath.Join(dir, storeFile)))

	// The first offsets are the transaction ids in bbolt's two meta pages. Damage to the newer one selects the older.
	offsets := []int{64, os.Getpagesize() + 64}
	random := rand.New(rand.NewPCG(1, 2))
	for len(offsets) < 150 {
		if offset := random.IntN(len(original)); original[offset] != 0 {
			offsets = append(offsets, offset)
		}
	}
	refusedCount := 0
	for _, offset := range offsets {
		damaged, cfg := bytes.Clone(original), embedded.Config{DataDir: t.TempDir()}
		damaged[offset] ^= 1 << random.IntN(8)
		testutil.RequireNoError(t, os.WriteFile(filepath.Join(cfg.DataDir, storeFile), damaged, 0o600))
		srv, err := embedded.Open(cfg)
		if err != nil {
			refusedCount++
			continue
		}
		testutil.RequireNoError(t, srv.Close())
		addr, stop := startEmbeddedServer(t, cfg)
		c := connectClient(t, addr)
		if dumpNodes(c) != expected {
			t.Errorf("the server started with altered nodes after a bit flip at offset %d", offset)
		}
		c.Close()
		stop()
	}
	if refusedCount == 0 {
		t.Error("no damaged file was refused")
	}
}

func TestEmptyStoreFileIsRefused(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	testutil.RequireNoError(t, os.WriteFile(filepath.Join(dir, storeFile), nil, 0o600))
	assertOpenError(t, dir, "is empty")
}

func TestZxidsIncreaseAcrossDataLoss(t *testing.T) {
	t.Parallel()
	var lastZxid int64
	for _, dir := range []string{t.TempDir(), t.TempDir(), "", ""} {
		addr, stop := startEmbeddedServer(t, embedded.Config{DataDir: dir})
		c := connectClient(t, addr)
		zxid := testutil.Must(c.Set("/", nil, -1)).Mzxid
		if zxid <= lastZxid {
			t.Errorf("zxid %d follows %d", zxid, lastZxid)
		}
		lastZxid = zxid
		c.Close()
		stop()
	}
}

// The test is not parallel, because it measures the heap of the process.
func TestBuffersOfAllConnectionsAreBounded(t *testing.T) {
	testutil.SkipIfShort(t)
	const clientCount, maxGrowthBytes = 150, 96 << 20
	addr, _ := startEmbeddedServer(t, embedded.Config{})
	reader := connectClient(t, addr)
	testutil.Must(reader.Create("/big", make([]byte, 1_000_000), 0, openToAllACL))
	measureHeap := func() int64 {
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	idleBytes := measureHeap()

	for range clientCount {
		stalled, incomplete := newSession(t, addr, time.Minute), newSession(t, addr, time.Minute)
		for range 10 {
			_ = stalled.send(wire.OpGetData, encodeWatchRead("/big")) // The server may have closed the connection.
		}
		testutil.Must(incomplete.Write(wire.Record{}.Int32(1_000_000)))
	}
	// An evicted connection frees its buffers asynchronously, and an unbounded server needs time to fill them.
	time.Sleep(time.Second)
	testutil.WaitUntil(t, "the heap is within its bound", func() bool { return measureHeap()-idleBytes < maxGrowthBytes })
	data, _, err := reader.Get("/big")
	testutil.AssertEqual(t, "bytes for a client that reads", len(testutil.Must(data, err)), 1_000_000)
}
