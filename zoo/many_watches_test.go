package zoo

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestManyWatchesFireAfterARestart(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	const count = 20_000
	server := zootest.StartServer(t)
	proxy := zootest.NewProxy(t, server.Addr())
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	r := &clientFixture{T: t, ctx: ctx, proxy: proxy, client: openClient(t, proxy.Addr(), 0)}
	// The total size of the paths exceeds the 1 MiB limit of a request.
	path := func(i int) string { return fmt.Sprint("/", strings.Repeat("n", 70), i) }
	var creates, sets []Op
	for i := range count {
		creates, sets = append(creates, CreateOp(path(i), nil, Persistent)), append(sets, SetOp(path(i), []byte("new"), AnyVersion))
	}
	commit := func(ops []Op) {
		for batch := range slices.Chunk(ops, 2000) {
			_, err := r.client.Multi(r.ctx, batch...)
			testutil.RequireNoError(t, err)
		}
	}
	commit(creates)

	var first, changed atomic.Int64
	var watching sync.WaitGroup
	t.Cleanup(watching.Wait)
	for i := range count {
		watching.Go(func() {
			for value, err := range r.client.WatchData(r.ctx, path(i)) {
				if err != nil {
					return
				}
				if string(value.Data) == "new" {
					changed.Add(1)
					return
				}
				first.Add(1)
			}
		})
	}
	r.waitUntil("every first value", func() bool { return first.Load() == count })

	before := proxy.Requests().Reads
	server.Restart()
	// These reads would find any earlier change, which would not test the watches.
	r.waitUntil("every watch set again", func() bool { return proxy.Requests().Reads >= before+count })
	commit(sets)
	r.waitUntil("every watch firing", func() bool { return changed.Load() == count })
}
