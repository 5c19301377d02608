package e2e

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/zootest"
)

var (
	memoryLoadSize  = flag.Int("memory.size", 1000, "requests in each load of TestResidentMemoryStaysWithinBudget")
	memoryBudgetMiB = flag.Int("memory.budget", 16, "buffer_bytes of the gateway in that test, in MiB")
)

const (
	// bytesPerConnection is the resident memory per connection that docs/gateway.md states.
	bytesPerConnection   = 48 << 10
	streamsPerConnection = 2000
)

// memoryLoad opens connections to a gateway, and reads nothing but control frames from them.
type memoryLoad struct {
	t       *testing.T
	address string
	conns   []net.Conn
	readers sync.WaitGroup
}

// maxOpenConnections keeps a load within common descriptor limits. Above it, the oldest connections are closed.
const maxOpenConnections = 9000

func (l *memoryLoad) dial() net.Conn {
	conn, err := net.Dial("tcp", l.address)
	testutil.RequireNoError(l.t, err)
	_ = conn.(*net.TCPConn).SetLinger(0)
	_ = conn.(*net.TCPConn).SetReadBuffer(16 << 10)
	_ = conn.SetWriteDeadline(time.Now().Add(testutil.Timeout))
	if len(l.conns) == maxOpenConnections {
		_ = l.conns[0].Close()
		l.conns = l.conns[1:]
	}
	l.conns = append(l.conns, conn)
	return conn
}

func (l *memoryLoad) close() {
	for _, conn := range l.conns {
		_ = conn.Close()
	}
	l.readers.Wait()
}

func (l *memoryLoad) sendOnNewConnections(count int, request []byte) {
	for range count {
		_, _ = l.dial().Write(request) // The gateway may refuse it.
	}
}

// openStreams sends count requests over HTTP/2, and grants no window for their responses.
func (l *memoryLoad) openStreams(count int, block []byte) {
	for opened := 0; opened < count; opened += streamsPerConnection {
		conn := l.dial()
		l.readers.Go(func() { _, _ = io.Copy(io.Discard, conn) })
		framer := writePreface(conn)
		for index := range min(streamsPerConnection, count-opened) {
			writeHeaderBlock(framer, uint32(2*index+1), block, http2.FlagHeadersEndHeaders)
		}
	}
}

func writePreface(w io.Writer) *http2.Framer {
	_, _ = io.WriteString(w, http2.ClientPreface)
	framer := http2.NewFramer(w, nil)
	_ = framer.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0})
	return framer
}

func writeHeaderBlock(framer *http2.Framer, streamID uint32, block []byte, lastFlags http2.Flags) {
	frameType, flags := http2.FrameHeaders, http2.FlagHeadersEndStream
	for len(block) > 0 {
		size := min(len(block), 16<<10)
		if size == len(block) {
			flags |= lastFlags
		}
		_ = framer.WriteRawFrame(frameType, flags, streamID, block[:size])
		frameType, flags, block = http2.FrameContinuation, 0, block[size:]
	}
}

func encodeRequest(path string, cookieSize int) []byte {
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	cookie := strings.Repeat("X", cookieSize) // Huffman coding does not shorten it.
	for _, field := range [][2]string{{":method", "GET"}, {":scheme", "http"}, {":authority", "a"}, {":path", path}, {"cookie", cookie}} {
		_ = encoder.WriteField(hpack.HeaderField{Name: field[0], Value: field[1], Sensitive: true})
	}
	return block.Bytes()
}

// readMemoryStatus returns a field of /proc/PID/status, in bytes.
func readMemoryStatus(t *testing.T, p *process, field string) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
	testutil.RequireNoError(t, err)
	kibibytes, _ := strconv.Atoi(string(regexp.MustCompile(field + `:\s+(\d+)`).FindSubmatch(status)[1]))
	return kibibytes << 10
}

// startHTTPBackend serves HTTP/1.1 and h2c, and returns a gateway configuration file that routes to it.
func startHTTPBackend(t *testing.T, protocol, limits string, handler http.HandlerFunc) (configPath string) {
	lis, err := net.Listen("tcp", "127.0.0.1:0")
	testutil.RequireNoError(t, err)
	server := &http.Server{Handler: handler, Protocols: new(http.Protocols), HTTP2: &http.HTTP2Config{MaxConcurrentStreams: 10000}}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = server.Serve(lis) }()
	t.Cleanup(func() { _ = server.Close() })

	configPath = filepath.Join(t.TempDir(), "gateway.yaml")
	config := fmt.Sprintf("routes: [{service: web}]\nservices: {web: {protocol: %s, backends: [%q]}}\nlimits: {%s}\n", protocol, lis.Addr(), limits)
	testutil.RequireNoError(t, os.WriteFile(configPath, []byte(config), 0o600))
	return configPath
}

// fetchStatus returns the status of a GET on a new connection, or 0 if it fails.
func fetchStatus(address, path string) int {
	client := http.Client{Timeout: testutil.Timeout, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://" + address + path)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	return response.StatusCode
}

func TestResidentMemoryStaysWithinBudget(t *testing.T) {
	testutil.SkipIfShort(t)
	if isRaceEnabled() {
		t.Skip("the race detector multiplies resident memory")
	}
	size, budget := *memoryLoadSize, *memoryBudgetMiB<<20
	download := make([]byte, 8<<20)
	for name, apply := range map[string]func(*memoryLoad){
		"unfinished HTTP1 headers": func(l *memoryLoad) {
			l.sendOnNewConnections(size, []byte("GET / HTTP/1.1\r\nHost: a\r\nCookie: "+strings.Repeat("X", 70_000)))
		},
		"unfinished HTTP2 headers": func(l *memoryLoad) {
			var frames bytes.Buffer
			writeHeaderBlock(writePreface(&frames), 1, encodeRequest("/", 70_000), 0)
			l.sendOnNewConnections(size, frames.Bytes())
		},
		"waiting HTTP2 requests": func(l *memoryLoad) { l.openStreams(size, encodeRequest("/wait", 60_000)) },
		"unread HTTP2 downloads": func(l *memoryLoad) { l.openStreams(size, encodeRequest("/download", 1)) },
		"unread HTTP1 downloads": func(l *memoryLoad) {
			l.sendOnNewConnections(size, []byte("GET /download HTTP/1.1\r\nHost: a\r\n\r\n"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			protocol := "h2c"
			if strings.Contains(name, "HTTP1") {
				protocol = "http"
			}
			configPath := startHTTPBackend(t, protocol, fmt.Sprint("buffer_bytes: ", budget), func(w http.ResponseWriter, r *http.Request) {
				switch r.URL.Path {
				case "/wait":
					<-r.Context().Done()
				case "/download":
					_, _ = w.Write(download)
				}
			})
			gw := startGateway(t, zootest.Start(t), "--config", configPath)
			isServing := func() bool { return fetchStatus(gw.address, "/") == http.StatusOK }
			testutil.WaitUntil(t, "the gateway serves", isServing)
			idle := readMemoryStatus(t, gw.process, "VmRSS")

			load := &memoryLoad{t: t, address: gw.address}
			defer load.close()
			apply(load)
			peak := 0
			testutil.WaitUntil(t, "resident memory stops growing", func() bool {
				previous := peak
				time.Sleep(400 * time.Millisecond)
				peak = readMemoryStatus(t, gw.process, "VmHWM")
				return peak-previous < 256<<10
			})
			testutil.WaitUntil(t, "the gateway serves under the load", isServing)

			peak = readMemoryStatus(t, gw.process, "VmHWM")
			limit := idle + 2*budget + len(load.conns)*bytesPerConnection
			t.Logf("%d connections: idle %d MiB, peak %d MiB, limit %d MiB", len(load.conns), idle>>20, peak>>20, limit>>20)
			if peak > limit {
				t.Errorf("peak resident memory is %d bytes, expected at most %d", peak, limit)
			}
		})
	}
}
