//go:build unix

package e2e

import (
	"bytes"
	"context"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestPythonClientThroughGateway(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	requirePythonModule(t, "grpc")
	zk := zootest.Start(t)
	startServer(t, zk, "0")
	gw := startGateway(t, zk)

	const expected = "small: greeted\nlarge: greeted\nunknown method: UNIMPLEMENTED\n"
	if actual := runProgram(t, pythonPath, "testdata/client.py", gw.address); actual != expected {
		t.Errorf("the client printed\n%sexpected\n%s", actual, expected)
	}
	testutil.WaitUntil(t, "/metrics counts the calls", func() bool {
		_, metrics := gw.getAdminPath("/metrics")
		return strings.Contains(metrics, `usher_gateway_requests_total{code="OK",service="greeter"} 2`+"\n")
	})
}

func TestGatewayRestartsWhileZooKeeperIsDown(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	zk, stateDir := zootest.StartServer(t), t.TempDir()
	gw := startGateway(t, zk.Addr(), "--state-dir", stateDir)
	backend := startServer(t, zk.Addr(), "0")
	testutil.WaitUntil(t, "the view is saved", func() bool { return hasSnapshotContaining(stateDir, backend.address) })

	zk.Stop()
	gw.kill()
	gw = startGateway(t, zk.Addr(), "--state-dir", stateDir)
	if actual := runClient(t, 20, "-gateway", gw.address); actual[backend.address] != 20 {
		t.Errorf("calls went to %v, expected 20 to %s", actual, backend.address)
	}
}

// hasSnapshotContaining reports whether a completely written snapshot under dir contains text.
func hasSnapshotContaining(dir, text string) (found bool) {
	files := os.DirFS(dir)
	_ = fs.WalkDir(files, ".", func(path string, _ fs.DirEntry, _ error) error {
		data, _ := fs.ReadFile(files, path)
		found = found || strings.HasSuffix(path, ".json") && bytes.Contains(data, []byte(text))
		return nil
	})
	return found
}

func TestGatewayFailsReadinessThenDrains(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	zk := zootest.Start(t)
	entered, enter := context.WithCancel(t.Context())
	defer enter()
	released, release := context.WithCancel(t.Context())
	defer release()
	backend := startPlainBackend(t, func(context.Context) {
		enter()
		<-released.Done()
	})
	startProgram(t, "usher", "register", "greeter", backend, "--zk", zk, "--route", greeterRoute)
	testutil.WaitUntil(t, "the backend is listed", func() bool { return len(listAddresses(t, zk)) == 1 })
	gw := startGateway(t, zk)

	conn, result := gw.dial(), make(chan error, 1)
	go func() {
		_, err := callGreeter(conn)
		result <- err
	}()
	testutil.WaitUntil(t, "the call reaches the backend", func() bool { return entered.Err() != nil })

	gw.sendSignal(syscall.SIGTERM)
	gw.waitForStatus("/readyz", http.StatusServiceUnavailable)
	gw.waitForStatus("/livez", http.StatusOK)
	release()
	if err := <-result; err != nil {
		t.Errorf("the call in flight failed: %v", err)
	}
	gw.waitForCleanExit()
}

func TestGatewaysSaveRoutesSeparately(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	zk, directory := zootest.Start(t), t.TempDir()
	for _, name := range []string{"a.yaml", "b.yaml", "a.yaml"} {
		path := filepath.Join(directory, name)
		testutil.RequireNoError(t, os.WriteFile(path, nil, 0o600))
		gw := startGateway(t, zk, "--config", path, "--state-dir", directory)
		gw.sendSignal(syscall.SIGTERM)
		gw.waitForCleanExit()
	}
	if files, _ := filepath.Glob(filepath.Join(directory, "routes-*.json")); len(files) != 2 {
		t.Errorf("saved routes: %q, expected two files", files)
	}
}
