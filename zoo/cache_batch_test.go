package zoo

import (
	"bytes"
	"reflect"
	"sync/atomic"
	"testing"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/internal/wire"
)

func TestABatchReadsAndWatchesAsSingleReadsDo(t *testing.T) {
	t.Run("with multiRead", func(t *testing.T) { checkBatchRead(t, true) })
	t.Run("as before ZooKeeper 3.6", func(t *testing.T) { checkBatchRead(t, false) })
}

func checkBatchRead(t *testing.T, hasMultiRead bool) {
	r := newClientFixture(t, 0)
	if !hasMultiRead {
		const codeUnimplemented = -6
		r.rejectNext(wire.OpMultiRead, codeUnimplemented, 1)
	}
	var fired [5]atomic.Int32
	var children []*cachedChild
	for i, name := range []string{"small", "missing", "empty", "large", "still"} {
		children = append(children, &cachedChild{name: name, path: "/" + name, sub: subscriber{notify: func() { fired[i].Add(1) }}})
	}
	r.create(r.client, "/small", "data", Ephemeral)
	r.create(r.client, "/empty", "", Persistent)
	r.create(r.client, "/large", string(bytes.Repeat([]byte("x"), 500_000)), Persistent)
	r.create(r.client, "/still", "data", Persistent)

	for i, actual := range NewCacheSet(r.client).fetchChildren(r.ctx, children) {
		expected := Child{Name: children[i].name}
		expected.Data, expected.Stat, expected.Err = r.client.Get(r.ctx, children[i].path)
		if !reflect.DeepEqual(actual, expected) {
			t.Errorf("%s: got %d bytes, %+v, %v; expected %d bytes, %+v, %v", expected.Name, len(actual.Data), actual.Stat, actual.Err, len(expected.Data), expected.Stat, expected.Err)
		}
	}
	_, err := r.directClient.Set(r.ctx, "/small", []byte("new"), AnyVersion)
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, r.directClient.Delete(r.ctx, "/empty", AnyVersion))
	r.waitUntil("both watches firing", func() bool { return fired[0].Load() == 1 && fired[2].Load() == 1 })
	if fired[3].Load()+fired[4].Load() != 0 || r.client.watches.countSubscriptions() != 2 {
		t.Errorf("the two unchanged nodes should be all that is still watched, of %d", r.client.watches.countSubscriptions())
	}
	if batch := r.client.readBatch(r.ctx, children); hasMultiRead != (len(batch) > 0 && batch[0].Name == "small") {
		t.Errorf("hasMultiRead = %v, but a batch returned %d children", hasMultiRead, len(batch))
	}
}
