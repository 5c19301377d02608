package embedded_test

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/internal/wire"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestConformanceWatchesFireOnce(t *testing.T) {
	addr, root := startAnyServer(t)
	c, w, path := connectClient(t, addr), newSession(t, addr, clientTimeout), root+"/n"

	w.call(wire.OpGetData, encodeWatchRead(path))
	testutil.Must(c.Create(path, nil, 0, openToAllACL))
	testutil.AssertEqual(t, "after a failed getData", w.takeEvents(), "")

	w.call(wire.OpGetData, encodeWatchRead(path))
	w.call(wire.OpExists, encodeWatchRead(path))
	w.call(wire.OpGetChildren, encodeWatchRead(root))
	testutil.Must(c.Set(path, nil, -1))
	testutil.Must(c.Set(path, nil, -1))
	testutil.AssertEqual(t, "after two sets", w.takeEvents(), "EventNodeDataChanged "+path)

	testutil.RequireNoError(t, c.Delete(path, -1))
	testutil.AssertEqual(t, "after a delete", w.takeEvents(), "EventNodeChildrenChanged "+root)

	w.call(wire.OpExists, encodeWatchRead(path))
	testutil.Must(c.Create(path, nil, 0, openToAllACL))
	testutil.AssertEqual(t, "after a create", w.takeEvents(), "EventNodeCreated "+path)

	w.call(wire.OpGetData, encodeWatchRead(path))
	w.call(wire.OpGetChildren2, encodeWatchRead(path))
	testutil.RequireNoError(t, c.Delete(path, -1))
	testutil.AssertEqual(t, "with both watches", w.takeEvents(), "EventNodeDeleted "+path)

	const dataWatch, noWatcher = 2, -121
	w.call(wire.OpGetData, encodeWatchRead(root))
	watchRequest := wire.Record{}.Text(root).Int32(dataWatch)
	testutil.AssertEqual(t, "checkWatches", w.call(wire.OpCheckWatches, watchRequest), 0)
	testutil.AssertEqual(t, "removeWatches", w.call(wire.OpRemoveWatches, watchRequest), 0)
	testutil.AssertEqual(t, "removeWatches again", w.call(wire.OpRemoveWatches, watchRequest), noWatcher)
	testutil.Must(c.Set(root, nil, -1))
	testutil.AssertEqual(t, "after removeWatches", w.takeEvents(), "")
}

func TestConformanceSetWatches(t *testing.T) {
	addr, root := startAnyServer(t)
	c := connectClient(t, addr)
	for _, name := range []string{"/same", "/changed", "/deleted"} {
		testutil.Must(c.Create(root+name, nil, 0, openToAllACL))
	}
	disconnected := newSession(t, addr, clientTimeout)
	disconnected.call(wire.OpExists, wire.Record{}.Text(root).Bool(false))
	disconnected.Close()
	testutil.Must(c.Set(root+"/changed", nil, -1))
	testutil.RequireNoError(t, c.Delete(root+"/deleted", -1))
	testutil.Must(c.Create(root+"/new", nil, 0, openToAllACL))

	resumed := resumeSession(t, addr, disconnected.session)
	resumed.call(wire.OpSetWatches, wire.Record{}.Int64(disconnected.zxid).
		Int32(3).Text(root+"/same").Text(root+"/changed").Text(root+"/deleted").
		Int32(2).Text(root+"/new").Text(root+"/later").
		Int32(2).Text(root).Text(root+"/same"))
	testutil.AssertEqual(t, "missed events", strings.ReplaceAll(resumed.takeEvents(), root, "~"),
		"EventNodeDataChanged ~/changed; EventNodeDeleted ~/deleted; EventNodeCreated ~/new; EventNodeChildrenChanged ~")

	testutil.Must(c.Set(root+"/same", nil, -1))
	testutil.Must(c.Create(root+"/later", nil, 0, openToAllACL))
	testutil.Must(c.Create(root+"/same/child", nil, 0, openToAllACL))
	testutil.AssertEqual(t, "restored watches", strings.ReplaceAll(resumed.takeEvents(), root, "~"),
		"EventNodeDataChanged ~/same; EventNodeCreated ~/later; EventNodeChildrenChanged ~/same")
}

func TestConformanceSessionMovesAndCloses(t *testing.T) {
	addr, root := startAnyServer(t)
	c, first := connectClient(t, addr), newSession(t, addr, clientTimeout)
	first.call(wire.OpCreate, encodeCreate(root+"/e", zk.FlagEphemeral))

	forged := first.session
	forged.Password = make([]byte, 16)
	testutil.AssertEqual(t, "session for a wrong password", resumeSession(t, addr, forged).session.ID, 0)

	moved := resumeSession(t, addr, first.session)
	testutil.AssertEqual(t, "resumed session", moved.session.ID, first.session.ID)
	first.requireClosed(t)
	testutil.AssertEqual(t, "owner", getStat(c, root+"/e").EphemeralOwner, moved.session.ID)

	testutil.AssertEqual(t, "close", moved.call(wire.OpClose, nil), 0)
	moved.requireClosed(t)
	testutil.AssertEqual(t, "node after close", getStat(c, root+"/e"), nil)
	testutil.AssertEqual(t, "session after close", resumeSession(t, addr, first.session).session.ID, 0)
}

func TestConformanceExpiry(t *testing.T) {
	testutil.SkipIfShort(t)
	addr, root := startAnyServer(t)
	const timeout = 2 * time.Second
	c, pinging, silent := connectClient(t, addr), newSession(t, addr, timeout), newSession(t, addr, timeout)
	testutil.AssertEqual(t, "granted timeout", silent.session.TimeoutMillis, 2000)
	pinging.call(wire.OpCreate, encodeCreate(root+"/pinging", zk.FlagEphemeral))
	lastRequestAt := time.Now()
	silent.call(wire.OpCreate, encodeCreate(root+"/silent", zk.FlagEphemeral))
	pinging.call(wire.OpExists, encodeWatchRead(root+"/silent"))
	testutil.WaitUntil(t, "the silent session's node is deleted", func() bool {
		pinging.call(wire.OpPing, nil)
		return len(pinging.events) > 0
	})
	testutil.AssertEqual(t, "it lasted its timeout", time.Since(lastRequestAt) >= timeout, true)
	testutil.AssertEqual(t, "event", pinging.takeEvents(), "EventNodeDeleted "+root+"/silent")
	testutil.AssertEqual(t, "the pinging session's node stays", getStat(c, root+"/pinging") != nil, true)
	silent.requireClosed(t)
	testutil.AssertEqual(t, "session after expiry", resumeSession(t, addr, silent.session).session.ID, 0)
}

// This test has its own server, because a shared one may remove containers only once a minute.
func TestConformanceContainers(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	c := connectClient(t, zootest.StartServer(t).Addr())
	for _, path := range []string{"/unused", "/busy", "/outer", "/outer/inner"} {
		testutil.Must(c.CreateContainer(path, nil, zk.FlagContainer, openToAllACL))
	}
	testutil.Must(c.Create("/busy/n", nil, 0, openToAllACL))
	testutil.Must(c.Create("/outer/inner/n", nil, 0, openToAllACL))
	testutil.AssertEqual(t, "owner", getStat(c, "/outer").EphemeralOwner, 0)
	testutil.RequireNoError(t, c.Delete("/outer/inner/n", -1))
	testutil.WaitUntil(t, "emptied containers are deleted", func() bool { return getStat(c, "/outer") == nil })
	testutil.AssertEqual(t, "a container that never had a child stays", getStat(c, "/unused") != nil, true)
	testutil.AssertEqual(t, "a container with a child stays", getStat(c, "/busy") != nil, true)
}

func TestConformanceRestart(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	srv := zootest.StartServer(t)
	const timeout = 3 * time.Second
	returning, dead := newSession(t, srv.Addr(), clientTimeout), newSession(t, srv.Addr(), timeout)
	returning.call(wire.OpCreate, encodeCreate("/returning", zk.FlagEphemeral))
	dead.call(wire.OpCreate, encodeCreate("/dead", zk.FlagEphemeral))
	srv.Stop()
	time.Sleep(timeout) // an outage longer than the session timeout
	srv.Restart()

	c := connectClient(t, srv.Addr())
	testutil.AssertEqual(t, "a session gets a fresh timeout", getStat(c, "/dead") != nil, true)
	testutil.AssertEqual(t, "resumed session", resumeSession(t, srv.Addr(), returning.session).session.ID, returning.session.ID)
	testutil.WaitUntil(t, "the dead client's node is deleted", func() bool { return getStat(c, "/dead") == nil })
	testutil.AssertEqual(t, "owner", getStat(c, "/returning").EphemeralOwner, returning.session.ID)

	srv.Wipe()
	testutil.AssertEqual(t, "node after a wipe", getStat(connectClient(t, srv.Addr()), "/returning"), nil)
}

func TestConformanceBadPackets(t *testing.T) {
	addr, root := startAnyServer(t)
	c := newSession(t, addr, clientTimeout)
	testutil.Must(c.Write(wire.Record{}.Int32(1 << 20)))
	c.requireClosed(t)
	c = resumeSession(t, addr, c.session)
	testutil.AssertEqual(t, "request after an oversized packet", c.call(wire.OpExists, encodeWatchRead(root)), 0)
	testutil.AssertEqual(t, "unknown operation", c.call(9999, nil), -6)
}

func TestConformanceSrvr(t *testing.T) {
	addr, _ := startAnyServer(t)
	c := dialRawClient(t, addr)
	testutil.Must(io.WriteString(c, "srvr"))
	if response := string(testutil.Must(io.ReadAll(c))); !strings.Contains(response, "\nMode: ") {
		t.Errorf("srvr responded %q", response)
	}
}
