//go:build unix

package e2e

import (
	"bytes"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/zootest"
)

// pipedGateway is a gateway whose standard output and error are one pipe, which the test stops reading after startup.
type pipedGateway struct {
	t                   *testing.T
	cmd                 *exec.Cmd
	reader              *os.File
	exitErrors          chan error
	address, configPath string
}

func startPipedGateway(t *testing.T, accessLog string) *pipedGateway {
	g := &pipedGateway{t: t, configPath: filepath.Join(t.TempDir(), "gateway.yaml"), exitErrors: make(chan error, 1)}
	testutil.RequireNoError(t, os.WriteFile(g.configPath, []byte("routes: []\n"), 0o600))
	reader, writer, err := os.Pipe()
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { reader.Close() })
	defer writer.Close()
	g.reader = reader
	g.cmd = newCommand(t.Context(), t, "usher", "gateway", "--zk", zootest.Start(t), "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0",
		"--config", g.configPath, "--access-log", accessLog)
	g.cmd.Stdout, g.cmd.Stderr = writer, writer
	testutil.RequireNoError(t, g.cmd.Start())
	go func() { g.exitErrors <- g.cmd.Wait() }()

	var output []byte
	for buffer := make([]byte, 4096); !bytes.Contains(output, []byte(" admin=")); {
		size, err := reader.Read(buffer)
		testutil.RequireNoError(t, err)
		output = append(output, buffer[:size]...)
	}
	_, rest, _ := strings.Cut(string(output), "listen=")
	g.address = strings.Fields(rest)[0]
	return g
}

func (g *pipedGateway) getStatus(path string) int {
	response, err := http.Get("http://" + g.address + path)
	testutil.RequireNoError(g.t, err)
	response.Body.Close()
	return response.StatusCode
}

// assertReloadsAndExits logs more than the pipe's capacity, then checks that SIGHUP and SIGTERM still take effect.
func (g *pipedGateway) assertReloadsAndExits() {
	for range 200 {
		g.getStatus("/" + strings.Repeat("x", 1000))
	}
	for _, prefix := range []string{"/first", "/second"} {
		testutil.RequireNoError(g.t, os.WriteFile(g.configPath, []byte("routes: [{prefix: "+prefix+", service: absent}]\n"), 0o600))
		testutil.RequireNoError(g.t, g.cmd.Process.Signal(syscall.SIGHUP))
		testutil.WaitUntil(g.t, "the file is reloaded", func() bool { return g.getStatus(prefix) == http.StatusServiceUnavailable })
	}
	http.DefaultClient.CloseIdleConnections()
	testutil.RequireNoError(g.t, g.cmd.Process.Signal(syscall.SIGTERM))
	select {
	case err := <-g.exitErrors:
		testutil.RequireNoError(g.t, err)
	case <-time.After(testutil.Timeout):
		g.t.Fatal("the gateway did not exit")
	}
}

func TestGatewaySurvivesClosedLogPipe(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	g := startPipedGateway(t, "-")
	g.reader.Close()
	g.assertReloadsAndExits()
}

func TestGatewaySurvivesStalledLogPipe(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	startPipedGateway(t, "-").assertReloadsAndExits()
}

func TestGatewaySurvivesStalledAccessLogFIFO(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	path := filepath.Join(t.TempDir(), "access.log")
	testutil.RequireNoError(t, syscall.Mkfifo(path, 0o600))
	reader, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	testutil.RequireNoError(t, err)
	defer reader.Close()
	startPipedGateway(t, path).assertReloadsAndExits()
}
