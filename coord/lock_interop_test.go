package coord_test

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/usherlb/usher/coord"
	"github.com/usherlb/usher/internal/javatest"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestCuratorAndCoordExcludeEachOther(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	program := javatest.Compile(t, "testdata/Contender.java")
	servers := zootest.Start(t)
	r := newLockFixtureOn(t, servers, 10*time.Second)
	java := program.Start(t, "Contender", servers, lockPath)
	requireResponse := func(command, expected string) {
		t.Helper()
		if actual := java.RoundTrip(command); actual != expected {
			t.Fatalf("%s: Curator responded %q, expected %q", command, actual, expected)
		}
	}
	m, rw := coord.NewMutex(r.z, lockPath), coord.NewRWMutex(r.z, lockPath)
	for _, pair := range []struct {
		theirs    string
		lock, try lockFunc
	}{{"mutex", m.Lock, m.TryLock}, {"write", rw.Lock, rw.TryLock}, {"write", rw.RLock, rw.TryRLock}, {"read", rw.Lock, rw.TryLock}} {
		lockHandle := r.acquire(pair.lock)
		requireResponse("try "+pair.theirs, "false")
		r.waitForNodes(1)
		java.Send("acquire " + pair.theirs)
		r.waitForNodes(2)
		testutil.RequireNoError(t, lockHandle.Unlock(r.ctx))
		java.ReadLine()
		r.requireLocked(pair.try)
		r.waitForNodes(1)
		next := r.enqueue(pair.lock, 2)
		requireResponse("release "+pair.theirs, "ok")
		testutil.RequireNoError(t, next().Unlock(r.ctx))
	}

	reader := r.acquire(rw.RLock)
	requireResponse("acquire read", "ok")
	testutil.RequireNoError(t, r.acquire(rw.TryRLock).Unlock(r.ctx))
	requireResponse("release read", "ok")
	testutil.RequireNoError(t, reader.Unlock(r.ctx))

	e := coord.NewElection(r.z, lockPath)
	term := r.campaign(r.z, "go")
	requireResponse("start latch", "ok")
	r.waitForNodes(2)
	requireResponse("leads latch", "false")
	requireResponse("leader latch", "go")
	testutil.RequireNoError(t, term.Resign(r.ctx))
	requireResponse("await latch", "ok")
	if id, err := e.Leader(r.ctx); id != "java" {
		t.Fatalf("the leader is %q, %v", id, err)
	}
	if isLeader, err := e.RunIfFirst(r.ctx, "go", func(context.Context, int64) error { return nil }); isLeader || err != nil {
		t.Fatalf("while Curator leads: won %v, %v", isLeader, err)
	}
	requireResponse("close latch", "ok")
	r.campaign(r.z, "go")
}

// kazooContender tries one kind of lock for each line of input, having released the last.
const kazooContender = `
import sys
from kazoo.client import KazooClient
client = KazooClient(sys.argv[1])
client.start(timeout=40)
lock = None
for line in sys.stdin:
    if lock:
        lock.release()
    lock = getattr(client, line.strip())(sys.argv[2], extra_lock_patterns=["-lock-"])
    print(lock.acquire(blocking=False), flush=True)
client.stop()
`

func TestKazooLocksAreRespected(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	const python = "/usr/bin/python3"
	if err := exec.CommandContext(t.Context(), python, "-c", "import kazoo").Run(); err != nil && os.Getenv("CI") != "true" {
		t.Skipf("this test needs kazoo: %v", err)
	}
	servers := zootest.Start(t)
	r := newLockFixtureOn(t, servers, 10*time.Second)
	_, err := r.z.Create(r.ctx, lockPath, nil, zoo.Persistent, zoo.WithParents()) // kazoo fails if a container is deleted.
	testutil.RequireNoError(t, err)
	cmd := exec.CommandContext(r.ctx, python, "-c", kazooContender, servers, lockPath)
	cmd.Stderr = t.Output()
	in, err := cmd.StdinPipe()
	testutil.RequireNoError(t, err)
	out, err := cmd.StdoutPipe()
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // The end of the test kills it.
	responses := bufio.NewScanner(out)
	assertTryLock := func(kind, expected string) {
		t.Helper()
		fmt.Fprintln(in, kind)
		hasLine := responses.Scan()
		if !hasLine || responses.Text() != expected {
			t.Fatalf("kazoo's %s responded %q, expected %s", kind, responses.Text(), expected)
		}
	}
	m, rw := coord.NewMutex(r.z, lockPath), coord.NewRWMutex(r.z, lockPath)
	lockHandle := r.acquire(m.Lock)
	assertTryLock("Lock", "False")
	testutil.RequireNoError(t, lockHandle.Unlock(r.ctx))

	assertTryLock("Lock", "True")
	r.requireLocked(m.TryLock)
	r.requireLocked(rw.TryRLock)
	r.waitForNodes(1)

	assertTryLock("ReadLock", "True")
	r.requireLocked(rw.TryLock)
	r.waitForNodes(1)
	testutil.RequireNoError(t, r.acquire(rw.TryRLock).Unlock(r.ctx))
	next := r.enqueue(m.Lock, 2)
	testutil.RequireNoError(t, in.Close())
	next()
}
