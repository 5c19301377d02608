package embedded_test

import (
	"strings"
	"testing"

	"github.com/go-zookeeper/zk"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/embedded"
	"github.com/usherlb/usher/zoo/internal/wire"
)

const (
	modePersistent = 0
	modeRecursive  = 1
)

func TestConformancePersistentWatches(t *testing.T) {
	addr, root := startAnyServer(t)
	writer, persistent, recursive := connectClient(t, addr), newSession(t, addr, clientTimeout), newSession(t, addr, clientTimeout)
	testutil.AssertEqual(t, "addWatch", persistent.call(wire.OpAddWatch, wire.Record{}.Text(root+"/a").Int32(modePersistent)), 0)
	testutil.AssertEqual(t, "addWatch", recursive.call(wire.OpAddWatch, wire.Record{}.Text(root+"/a").Int32(modeRecursive)), 0)
	takeEvents := func(c *rawClient) string { return strings.ReplaceAll(c.takeEvents(), root, "") }

	testutil.Must(writer.Create(root+"/a", nil, 0, openToAllACL))
	testutil.Must(writer.Create(root+"/ab", nil, 0, openToAllACL))
	testutil.Must(writer.Create(root+"/a/b", nil, 0, openToAllACL))
	testutil.Must(writer.Set(root+"/a/b", nil, -1))
	testutil.RequireNoError(t, writer.Delete(root+"/a/b", -1))
	testutil.RequireNoError(t, writer.Delete(root+"/a", -1))
	testutil.AssertEqual(t, "persistent", takeEvents(persistent),
		"EventNodeCreated /a; EventNodeChildrenChanged /a; EventNodeChildrenChanged /a; EventNodeDeleted /a")
	testutil.AssertEqual(t, "recursive", takeEvents(recursive),
		"EventNodeCreated /a; EventNodeCreated /a/b; EventNodeDataChanged /a/b; EventNodeDeleted /a/b; EventNodeDeleted /a")

	const anyWatcherType = 3
	testutil.AssertEqual(t, "removeWatches", persistent.call(wire.OpRemoveWatches, wire.Record{}.Text(root+"/a").Int32(anyWatcherType)), 0)
	resumed := resumeSession(t, addr, recursive.session)
	onlyRecursive := wire.Record{}.Int64(recursive.zxid).Int32(0).Int32(0).Int32(0).Int32(0).Int32(1).Text(root + "/a")
	testutil.AssertEqual(t, "setWatches2", resumed.call(wire.OpSetWatches2, onlyRecursive), 0)
	testutil.Must(writer.Create(root+"/a", nil, 0, openToAllACL))
	testutil.AssertEqual(t, "removed", takeEvents(persistent), "")
	testutil.AssertEqual(t, "restored", takeEvents(resumed), "EventNodeCreated /a")
}

func TestEventsOfUnreadableNodesAreNotSent(t *testing.T) {
	t.Parallel()
	addr, _ := startEmbeddedServer(t, embedded.Config{})
	owner, watcher := connectClient(t, addr), newSession(t, addr, clientTimeout)
	private := zk.DigestACL(zk.PermAll, "app", "secret")
	testutil.RequireNoError(t, owner.AddAuth("digest", []byte("app:secret")))
	testutil.Must(owner.Create("/service", nil, 0, openToAllACL))
	watcher.call(wire.OpGetChildren, encodeWatchRead("/service"))
	watcher.call(wire.OpAddWatch, wire.Record{}.Text("/").Int32(modeRecursive))

	testutil.Must(owner.SetACL("/service", private, -1))
	testutil.Must(owner.Create("/service/private", nil, 0, private))
	testutil.AssertEqual(t, "events while the ACL denies reads", watcher.takeEvents(), "")
	testutil.Must(owner.SetACL("/service", openToAllACL, -1))
	testutil.Must(owner.Create("/service/public", nil, 0, openToAllACL))
	testutil.AssertEqual(t, "events after the one-shot watch was consumed", watcher.takeEvents(), "EventNodeCreated /service/public")
}
