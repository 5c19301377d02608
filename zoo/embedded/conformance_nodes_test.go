package embedded_test

// The TestConformance tests hold for any ZooKeeper. Running them with
// USHER_TEST_ZK checks their expectations against Apache's.

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/internal/wire"
)

func TestConformanceDataAndVersions(t *testing.T) {
	addr, root := startAnyServer(t)
	c, path := connectClient(t, addr), root+"/n"
	testutil.Must(c.Create(path, []byte("one"), 0, openToAllACL))
	initial := getStat(c, path)
	testutil.AssertEqual(t, "stat", *initial, zk.Stat{
		Czxid: initial.Czxid, Mzxid: initial.Czxid, Pzxid: initial.Czxid, Ctime: initial.Ctime, Mtime: initial.Ctime, DataLength: 3,
	})
	testutil.AssertEqual(t, "ctime is recent", time.Since(time.UnixMilli(initial.Ctime)).Abs() < time.Hour, true)

	requireErrorIs(t, getSecondResult(c.Set(path, nil, 1)), zk.ErrBadVersion)
	changed := testutil.Must(c.Set(path, []byte("two"), 0))
	testutil.AssertEqual(t, "version", changed.Version, 1)
	testutil.AssertEqual(t, "czxid", changed.Czxid, initial.Czxid)
	testutil.AssertEqual(t, "mzxid grew", changed.Mzxid > initial.Mzxid, true)
	for _, expected := range [][]byte{nil, {}, bytes.Repeat([]byte{0xff}, 1_000_000)} {
		testutil.Must(c.Set(path, expected, -1))
		actual, _, err := c.Get(path)
		if err != nil || !bytes.Equal(actual, expected) || (actual == nil) != (expected == nil) {
			t.Errorf("wrote %d bytes (nil: %t), read %d (nil: %t), %v", len(expected), expected == nil, len(actual), actual == nil, err)
		}
	}

	requireErrorIs(t, getSecondResult(c.Create(path, nil, 0, openToAllACL)), zk.ErrNodeExists)
	requireErrorIs(t, getSecondResult(c.Create(root+"/no/parent", nil, 0, openToAllACL)), zk.ErrNoNode)
	requireErrorIs(t, c.Delete(root, -1), zk.ErrNotEmpty)
	requireErrorIs(t, c.Delete(path, 0), zk.ErrBadVersion)
	testutil.RequireNoError(t, c.Delete(path, 4))
	requireErrorIs(t, c.Delete(path, -1), zk.ErrNoNode)
	requireErrorIs(t, getThirdResult(c.Get(path)), zk.ErrNoNode)
	requireErrorIs(t, getThirdResult(c.Children(path)), zk.ErrNoNode)
	requireErrorIs(t, getSecondResult(c.Set(path, nil, -1)), zk.ErrNoNode)
}

func TestConformanceSequences(t *testing.T) {
	addr, root := startAnyServer(t)
	c := connectClient(t, addr)
	testutil.AssertEqual(t, "first", testutil.Must(c.Create(root+"/a-", nil, zk.FlagSequence, openToAllACL)), root+"/a-0000000000")
	testutil.Must(c.Create(root+"/plain", nil, 0, openToAllACL))
	testutil.RequireNoError(t, c.Delete(root+"/plain", -1))
	last := testutil.Must(c.Create(root+"/", nil, zk.FlagEphemeralSequential, openToAllACL))
	testutil.AssertEqual(t, "after a create and a delete", last, root+"/0000000002")
	testutil.AssertEqual(t, "owner", getStat(c, last).EphemeralOwner, c.SessionID())
	requireErrorIs(t, getSecondResult(c.Create(last+"/child", nil, 0, openToAllACL)), zk.ErrNoChildrenForEphemerals)

	names, parent, err := c.Children(root)
	testutil.RequireNoError(t, err)
	slices.Sort(names)
	testutil.AssertEqual(t, "children", strings.Join(names, " "), "0000000002 a-0000000000")
	testutil.AssertEqual(t, "cversion", parent.Cversion, 4)
	testutil.AssertEqual(t, "number of children", parent.NumChildren, 2)
	testutil.AssertEqual(t, "pzxid", parent.Pzxid, getStat(c, last).Czxid)
	testutil.AssertEqual(t, "mzxid", parent.Mzxid, parent.Czxid)
}

func TestConformancePaths(t *testing.T) {
	addr, root := startAnyServer(t)
	c := newSession(t, addr, clientTimeout)
	const badArguments = -8
	for name, expected := range map[string]int32{
		"": badArguments, ".": badArguments, "..": badArguments, "a\x00": badArguments, "a\n": badArguments,
		"\u0085": badArguments, "\U0001F600": badArguments, "\xff": badArguments,
		"...": 0, "\x20a b\x20": 0, "größe-服务": 0,
	} {
		testutil.AssertEqual(t, "creating "+name, c.call(wire.OpCreate, encodeCreate(root+"/"+name, 0)), expected)
	}
	testutil.AssertEqual(t, "unknown mode", c.call(wire.OpCreate, encodeCreate(root+"/n", 99)), badArguments)
	testutil.AssertEqual(t, "deleting /", c.call(wire.OpDelete, wire.Record{}.Text("/").Int32(-1)), badArguments)
}

func TestConformanceMulti(t *testing.T) {
	addr, root := startAnyServer(t)
	c, watcher := connectClient(t, addr), newSession(t, addr, clientTimeout)
	results := testutil.Must(c.Multi(
		&zk.CreateRequest{Path: root + "/a", Acl: openToAllACL},
		&zk.CreateRequest{Path: root + "/a/s", Acl: openToAllACL, Flags: zk.FlagSequence},
		&zk.SetDataRequest{Path: root + "/a", Data: []byte("x"), Version: 0},
		&zk.CheckVersionRequest{Path: root + "/a", Version: 1},
	))
	child := results[1].String
	testutil.AssertEqual(t, "created path", child, root+"/a/s0000000000")
	testutil.AssertEqual(t, "one zxid", results[2].Stat.Mzxid, getStat(c, child).Czxid)

	before := *getStat(c, root+"/a")
	watcher.call(wire.OpGetChildren, encodeWatchRead(root+"/a"))
	results, err := c.Multi(
		&zk.DeleteRequest{Path: child, Version: -1},
		&zk.CreateRequest{Path: root + "/a/e", Acl: openToAllACL, Flags: zk.FlagEphemeral},
		&zk.CheckVersionRequest{Path: root + "/a", Version: 7},
		&zk.CreateRequest{Path: root + "/b", Acl: openToAllACL},
	)
	requireErrorIs(t, err, zk.ErrBadVersion)
	testutil.RequireNoError(t, results[1].Error)
	requireErrorIs(t, results[2].Error, zk.ErrBadVersion)
	testutil.AssertEqual(t, "step after the failure", results[3].Error.Error(), "unknown error: -2")
	testutil.AssertEqual(t, "stat after rollback", *getStat(c, root+"/a"), before)
	testutil.AssertEqual(t, "deleted node is back", getStat(c, child) != nil, true)
	testutil.AssertEqual(t, "created node is gone", getStat(c, root+"/a/e"), nil)
	testutil.AssertEqual(t, "events of a failed multi", watcher.takeEvents(), "")
}

func TestConformanceACL(t *testing.T) {
	addr, root := startAnyServer(t)
	owner, otherClient, path := connectClient(t, addr), connectClient(t, addr), root+"/private"
	for _, acl := range [][]zk.ACL{
		{}, zk.AuthACL(zk.PermAll), {{Scheme: "world", ID: "me"}}, {{Scheme: "digest", ID: "nohash"}}, {{Scheme: "other", ID: "x"}},
	} {
		requireErrorIs(t, getSecondResult(owner.Create(path, nil, 0, acl)), zk.ErrInvalidACL)
	}
	testutil.RequireNoError(t, owner.AddAuth("digest", []byte("app:secret")))
	testutil.RequireNoError(t, otherClient.AddAuth("digest", []byte("app:wrong")))
	testutil.Must(owner.Create(path, nil, 0, zk.AuthACL(zk.PermAll)))
	testutil.Must(owner.Create(path+"/child", nil, 0, openToAllACL))

	requireErrorIs(t, getThirdResult(otherClient.Get(path)), zk.ErrNoAuth)
	requireErrorIs(t, getThirdResult(otherClient.Children(path)), zk.ErrNoAuth)
	requireErrorIs(t, getThirdResult(otherClient.GetACL(path)), zk.ErrNoAuth)
	requireErrorIs(t, getSecondResult(otherClient.Set(path, nil, -1)), zk.ErrNoAuth)
	requireErrorIs(t, getSecondResult(otherClient.SetACL(path, openToAllACL, -1)), zk.ErrNoAuth)
	requireErrorIs(t, getSecondResult(otherClient.Create(path+"/x", nil, 0, openToAllACL)), zk.ErrNoAuth)
	requireErrorIs(t, getSecondResult(otherClient.Multi(&zk.CheckVersionRequest{Path: path})), zk.ErrNoAuth)
	requireErrorIs(t, otherClient.Delete(path+"/child", -1), zk.ErrNoAuth)
	testutil.RequireNoError(t, getThirdResult(otherClient.Get(path+"/child")))

	acl, _, err := owner.GetACL(path)
	if expected := zk.DigestACL(zk.PermAll, "app", "secret"); err != nil || !slices.Equal(acl, expected) {
		t.Fatalf("ACL = %v, %v; expected %v", acl, err, expected)
	}
	acl = append(acl, zk.WorldACL(zk.PermRead)...)
	requireErrorIs(t, getSecondResult(owner.SetACL(path, acl, 1)), zk.ErrBadVersion)
	testutil.AssertEqual(t, "aversion", testutil.Must(owner.SetACL(path, acl, 0)).Aversion, 1)
	acl, _, err = otherClient.GetACL(path)
	testutil.AssertEqual(t, "digest as a reader sees it", testutil.Must(acl, err)[0].ID, "app:x")
	requireErrorIs(t, getSecondResult(otherClient.Set(path, nil, -1)), zk.ErrNoAuth)
	requireErrorIs(t, otherClient.AddAuth("other", []byte("x")), zk.ErrAuthFailed)
}
