package zootest

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

// EnsembleSize is the number of nodes in an Ensemble. They are numbered from 0.
const EnsembleSize = 3

// Ensemble is a replicated Apache ZooKeeper that belongs to one test. Call its
// methods from the test's goroutine.
type Ensemble struct {
	t       testing.TB
	dir     string
	config  string
	addrs   [EnsembleSize]string
	running [EnsembleSize]*apache // nil while killed
}

// StartEnsemble starts a JVM for each node, as StartServer does with
// USHER_TEST_ZK, and waits until all serve. The embedded server does not
// replicate, so without Java and ZooKeeper the test ends as it does in Need.
func StartEnsemble(t testing.TB) *Ensemble {
	t.Helper()
	// The limits are in ticks, and are long enough for a loaded machine to keep its quorum.
	e := &Ensemble{t: t, dir: t.TempDir(), config: "initLimit=50\nsyncLimit=25\n"}
	for node := range e.addrs {
		e.addrs[node] = FreeAddr(t)
		_, electionPort, _ := net.SplitHostPort(FreeAddr(t))
		e.config += fmt.Sprintf("server.%d=%s:%s\n", node+1, FreeAddr(t), electionPort)
	}
	t.Cleanup(e.Stop)
	e.Restart()
	return e
}

// Addr returns the connect string, which lists the nodes in order. Restarts do not change it.
func (e *Ensemble) Addr() string { return strings.Join(e.addrs[:], ",") }

// Leader waits until a leader is elected, and returns its number.
func (e *Ensemble) Leader() int {
	e.t.Helper()
	for deadline := time.Now().Add(serverTimeout); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		for node, a := range e.running {
			if a != nil && a.queryMode() == "leader" {
				return node
			}
		}
	}
	e.t.Fatalf("zootest: the ensemble elected no leader within %v", serverTimeout)
	return -1
}

// Kill ends a node as kill -9 does, if it is running. It keeps its data.
func (e *Ensemble) Kill(node int) {
	if a := e.running[node]; a != nil {
		a.kill()
		e.running[node] = nil
	}
}

// Stop kills every node.
func (e *Ensemble) Stop() {
	for node := range e.running {
		e.Kill(node)
	}
}

// Restart starts the nodes that were killed, leaves the others running, and waits until all serve.
func (e *Ensemble) Restart() {
	e.t.Helper()
	for node, addr := range e.addrs {
		if e.running[node] != nil {
			continue
		}
		dir := filepath.Join(e.dir, strconv.Itoa(node))
		if err := os.MkdirAll(dir, 0o700); err != nil {
			e.t.Fatalf("zootest: %v", err)
		}
		writeFile(e.t, filepath.Join(dir, "myid"), strconv.Itoa(node+1))
		e.running[node] = startApache(e.t, quorumMain, addr, dir, e.config)
	}
	for _, a := range e.running {
		a.waitUntilServing(e.t)
	}
}

// Wipe restarts every node with no znodes and no sessions.
func (e *Ensemble) Wipe() {
	e.t.Helper()
	e.Stop()
	if err := os.RemoveAll(e.dir); err != nil {
		e.t.Fatalf("zootest: %v", err)
	}
	e.Restart()
}
