package gateway_test

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/zootest"
)

// startBackendProcess runs a server with a listening socket as descriptor 3, and returns its address.
func startBackendProcess(t *testing.T, program string, args ...string) string {
	t.Helper()
	listener := listenLoopback(t).(*net.TCPListener)
	socket := testutil.Must(listener.File())
	defer socket.Close()
	command := exec.Command(program, args...)
	command.Env = append(os.Environ(), "PYTHONDONTWRITEBYTECODE=1")
	command.ExtraFiles = []*os.File{socket}
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	testutil.RequireNoError(t, command.Start())
	t.Cleanup(func() {
		_ = syscall.Kill(-command.Process.Pid, syscall.SIGKILL)
		_ = command.Wait()
	})
	return listener.Addr().String()
}

func TestNodeReadsAnUploadAfterItsResponse(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	zootest.Need(t, "node")
	for _, upstream := range []string{protocolHTTP11, protocolH2C} {
		fixture := startGateway(t, gateway.Config{})
		fixture.registerHTTPBackend(upstream, startBackendProcess(t, "node", "testdata/upload_server.mjs", upstream))
		client := newHTTPClient(t, protocolH2C, fixture.addr)
		waitForUpload := func(size int) {
			t.Helper()
			testutil.WaitUntil(t, fmt.Sprint(upstream, " has read ", size, " bytes"), func() bool {
				return client.fetch("GET", "/", "") == fmt.Sprint("200 ", size)
			})
		}

		const size = 8 << 20
		conn := dialRawHTTP(t, fixture.addr)
		conn.send(fmt.Sprintf("%sContent-Length: %d\r\n\r\n", postPrefix, size))
		assertText(t, conn.readResponse(), "202 accepted")
		conn.send(strings.Repeat("x", size) + plainGET)
		assertPrefix(t, conn.readResponse(), "200 ")
		waitForUpload(size)
		_ = conn.Close()

		body, upload := io.Pipe()
		response := client.openResponse(client.newRequest("POST", "/", body))
		assertText(t, readText(response.Body, len("accepted")), "accepted")
		if _, err := upload.Write(make([]byte, size+1)); err != nil {
			t.Fatalf("the HTTP/2 upload to %s failed: %v", upstream, err)
		}
		_ = upload.Close()
		waitForUpload(size + 1)
		testutil.WaitUntil(t, "no request is in flight", func() bool { return fixture.gw.Stats().InFlight == 0 })
	}
}

func TestGunicornKeepAliveTimeoutFailsNoPOST(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	zootest.Need(t, "gunicorn")
	const keepAliveTimeout, burstCount, burstSize = time.Second, 5, 20
	fixture := startGateway(t, gateway.Config{})
	fixture.registerHTTPBackend(protocolHTTP11, startBackendProcess(t, "gunicorn",
		"--bind", "fd://3", "--threads", "4", "--keep-alive", "1", "--chdir", "testdata", "echo_app:application"))
	client := newHTTPClient(t, protocolHTTP11, fixture.addr)
	for burst := range burstCount {
		if burst > 0 {
			time.Sleep(keepAliveTimeout)
		}
		var requests sync.WaitGroup
		for range burstSize {
			requests.Go(func() { assertText(t, client.fetch("POST", "/", "order"), "200 order") })
		}
		requests.Wait()
	}
}

func TestLighttpdAcceptsAnHTTP2POSTWithoutABody(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	zootest.Need(t, "lighttpd")
	directory := t.TempDir()
	configPath := filepath.Join(directory, "lighttpd.conf")
	config := fmt.Sprintf("server.document-root = %q\nserver.systemd-socket-activation = \"enable\"\n", directory)
	testutil.RequireNoError(t, os.WriteFile(configPath, []byte(config), 0o600))
	testutil.RequireNoError(t, os.WriteFile(filepath.Join(directory, "page"), []byte("text"), 0o600))
	fixture := startGateway(t, gateway.Config{})
	fixture.registerHTTPBackend(protocolHTTP11, startBackendProcess(t, "sh", "-c", `LISTEN_FDS=1 LISTEN_PID=$$ exec lighttpd -D -f "$0"`, configPath))

	// net/http's client would send content-length: 0 by itself.
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for _, field := range [][2]string{{":method", "POST"}, {":scheme", "http"}, {":authority", "a"}, {":path", "/page"}} {
		_ = encoder.WriteField(hpack.HeaderField{Name: field[0], Value: field[1]})
	}
	peer := dialFrames(t, fixture.addr)
	_ = peer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block.Bytes(), EndHeaders: true, EndStream: true})
	peer.requireOutcome(1, "200")
}
