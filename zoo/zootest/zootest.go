// Package zootest starts a ZooKeeper server or ensemble for a test, and a proxy that injects network faults.
//
// Servers are embedded ones unless the environment variable USHER_TEST_ZK holds the host:port of an
// Apache ZooKeeper; the same tests then run against that. Either kind should accept session timeouts
// from 400 ms up. Everything that this package starts ends with the test.
package zootest

import (
	"crypto/rand"
	"net"
	"os"
	"os/exec"
	"testing"
	"time"
)

func getExternalServer() string { return os.Getenv("USHER_TEST_ZK") }

// Start returns the connect string of an empty tree: an in-memory embedded server or, with USHER_TEST_ZK, a new
// chroot on that server. The chroot is not deleted, so USHER_TEST_ZK should name a disposable server.
func Start(t testing.TB) string {
	t.Helper()
	if addr := getExternalServer(); addr != "" {
		chroot := "/usher-test-" + rand.Text()
		if err := createNode(addr, chroot); err != nil {
			t.Fatalf("zootest: creating a chroot on USHER_TEST_ZK=%s: %v", addr, err)
		}
		return addr + chroot
	}
	lis := listenTCP(t, "127.0.0.1:0")
	t.Cleanup(runEmbedded(t, lis, ""))
	return lis.Addr().String()
}

// Need skips the test unless program, a name on PATH or a path, is installed.
// When CI=true it fails the test instead, so that CI never skips silently.
func Need(t testing.TB, program string) {
	t.Helper()
	_, err := exec.LookPath(program)
	requireDependency(t, program, err)
}

// requireDependency skips the test, or fails it in CI, if err is not nil. description names the missing dependency.
func requireDependency(t testing.TB, description string, err error) {
	t.Helper()
	if err == nil {
		return
	}
	if os.Getenv("CI") == "true" {
		t.Fatalf("this test needs %s: %v", description, err)
	}
	t.Skipf("this test needs %s: %v", description, err)
}

// listenTCP retries for up to listenRetryTimeout, because a closed listener's port stays
// bound while a concurrently forked child process still holds its descriptor.
func listenTCP(t testing.TB, addr string) net.Listener {
	t.Helper()
	const listenRetryTimeout = time.Second
	deadline := time.Now().Add(listenRetryTimeout)
	lis, err := net.Listen("tcp", addr)
	for err != nil && time.Now().Before(deadline) {
		time.Sleep(10 * time.Millisecond)
		lis, err = net.Listen("tcp", addr)
	}
	if err != nil {
		t.Fatalf("zootest: %v", err)
	}
	return lis
}
