package coord_test

import (
	"bytes"
	"encoding/binary"
	"math"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"github.com/usherlb/usher/coord"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/embedded"
)

func TestLockQueueKeepsOrderWhenSequenceNumbersSaturate(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	servers, stop := serveFromDir(t, dir)
	z := connect(t, servers)
	_, err := z.Create(newTestContext(t), lockPath, nil, zoo.Persistent, zoo.WithParents())
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, z.Close())
	stop()
	setStoredSequence(t, dir, lockPath, math.MaxInt32-2)

	servers, stop = serveFromDir(t, dir)
	t.Cleanup(stop)
	r := newLockFixtureOn(t, servers, 10*time.Second)
	r.checkFIFOOrder(8)
	r.acquire(coord.NewMutex(r.z, lockPath).Lock)
	if name := r.waitForNodes(1)[0]; !strings.HasSuffix(name, "-lock-2147483647") {
		t.Fatalf("the counter did not saturate: %s", name)
	}
}

func TestLockQueueOrdersOverflowedNumbersByCreation(t *testing.T) {
	r := newLockFixture(t, sessionTimeout)
	for _, name := range []string{"z-latch-2147483647", "a-latch--2147483648"} {
		_, err := r.z.Create(r.ctx, lockPath+"/"+name, nil, zoo.Ephemeral, zoo.WithParents())
		testutil.RequireNoError(t, err)
	}
	if id, err := coord.NewElection(r.z, lockPath).Leader(r.ctx); id != "z-latch-2147483647" {
		t.Fatalf("actual %q, %v", id, err)
	}
}

func serveFromDir(t *testing.T, dir string) (addr string, stop func()) {
	server, err := embedded.Open(embedded.Config{DataDir: dir})
	testutil.RequireNoError(t, err)
	lis, err := net.Listen("tcp", "127.0.0.1:0")
	testutil.RequireNoError(t, err)
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = server.Serve(t.Context(), lis) // It returns at Close.
	}()
	return lis.Addr().String(), func() {
		testutil.RequireNoError(t, server.Close())
		<-done
	}
}

// setStoredSequence edits a stopped embedded server's record of path, which starts
// with the path and ends with the counter, the owner and the container flag.
func setStoredSequence(t *testing.T, dir, path string, next uint32) {
	const fromEnd = 4 + 8 + 1
	files, err := filepath.Glob(filepath.Join(dir, "*.db"))
	if len(files) != 1 {
		t.Fatalf("found the stores %v (%v)", files, err)
	}
	db, err := bbolt.Open(files[0], 0o600, nil)
	testutil.RequireNoError(t, err)
	defer db.Close()
	testutil.RequireNoError(t, db.Update(func(tx *bbolt.Tx) error {
		testutil.RequireNoError(t, tx.Bucket([]byte("meta")).Put([]byte("format"), []byte("1"))) // This format has no checksum.
		nodes := tx.Bucket([]byte("nodes"))
		cursor := nodes.Cursor()
		for key, record := cursor.First(); key != nil; key, record = cursor.Next() {
			if bytes.HasPrefix(record, append(binary.BigEndian.AppendUint32(nil, uint32(len(path))), path...)) {
				record = bytes.Clone(record)
				binary.BigEndian.PutUint32(record[len(record)-fromEnd:], next)
				return nodes.Put(key, record)
			}
		}
		return zoo.ErrNoNode
	}))
}
