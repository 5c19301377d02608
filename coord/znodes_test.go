package coord_test

import (
	"testing"

	"github.com/usherlb/usher/coord"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestReadLatestRetriesAfterReconnection(t *testing.T) {
	t.Parallel()
	ctx, proxy := newTestContext(t), zootest.NewProxy(t, zootest.Start(t))
	z := connect(t, proxy.Addr())
	cut := false
	testutil.RequireNoError(t, coord.ReadLatest(ctx, z, "/", func() error {
		if cut {
			return nil
		}
		cut = true
		before, _ := z.Status()
		proxy.Cut()
		testutil.WaitUntil(t, "a new connection", func() bool {
			now, _ := z.Status()
			return now.Epoch != before.Epoch
		})
		return zoo.ErrNoNode
	}))
}
