//go:build unix

package run

import (
	"context"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/usherlb/usher/internal/testutil"
)

// callFunc makes one call that a gateway must not repeat, and returns the process id of the server.
type callFunc func(context.Context) (string, error)

func newCaller(t *testing.T, protocol, address string) callFunc {
	if protocol == "http" {
		client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 8}}
		t.Cleanup(client.CloseIdleConnections)
		return func(ctx context.Context) (string, error) {
			return sendRequest(ctx, client, http.MethodPost, "http://"+address)
		}
	}
	conn := testutil.Must(grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy()))
	t.Cleanup(func() { conn.Close() })
	return func(ctx context.Context) (string, error) {
		var response wrapperspb.StringValue
		err := conn.Invoke(ctx, "/test.Server/GetPID", wrapperspb.String("body"), &response)
		return response.GetValue(), err
	}
}

func requireGRPCIO(t *testing.T) {
	t.Helper()
	err := exec.Command(pythonPath, "-c", "import grpc").Run()
	if err != nil && os.Getenv("CI") == "true" {
		t.Fatalf("%s cannot import grpc: %v", pythonPath, err)
	}
	if err != nil {
		t.Skipf("%s cannot import grpc: %v", pythonPath, err)
	}
}

func TestRollingRestartFailsNoCall(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, protocol, interpreter, script string }{
		{"node http", "http", "node", "http_server.js"},
		{"node grpc", "grpc", "node", "grpc_server.js"},
		{"python http", "http", pythonPath, "http_server.py"},
		{"python grpc", "grpc", pythonPath, "grpc_server.py"},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := newFixture(t, c.interpreter)
			if c.script == "grpc_server.py" {
				requireGRPCIO(t)
			}
			args := []string{"--protocol", c.protocol, "--", c.interpreter, "testdata/" + c.script}
			current, _ := f.startInstance(args...)
			gateway := f.startUsher("gateway", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0")
			call := newCaller(t, c.protocol, gateway.waitForOutput(`listen=(\S+) `))
			testutil.WaitUntilNoError(t, func() error {
				_, err := call(t.Context())
				return err
			})

			load := startLoad(t, call)
			defer load.stop()
			const restartCount = 2
			var stopping []*process
			for i := range restartCount {
				load.waitForServerCount(i + 1)
				next, _ := f.startInstance(args...)
				current.sendSignal(syscall.SIGTERM)
				stopping, current = append(stopping, current), next
			}
			load.waitForServerCount(restartCount + 1)
			for _, p := range stopping {
				p.expectExitCode(0)
			}
		})
	}
}

// loadGenerator makes concurrent calls until stop, and fails the test if one fails.
type loadGenerator struct {
	t         *testing.T
	workers   sync.WaitGroup
	isStopped atomic.Bool
	callCount atomic.Int64

	mu   sync.Mutex
	pids []string
}

func startLoad(t *testing.T, call callFunc) *loadGenerator {
	g := &loadGenerator{t: t}
	for range 4 {
		g.workers.Go(func() {
			for !g.isStopped.Load() && !t.Failed() {
				ctx, cancel := context.WithTimeout(context.Background(), testutil.Timeout)
				pid, err := call(ctx)
				cancel()
				if err != nil {
					t.Errorf("a call failed: %v", err)
				}
				g.callCount.Add(1)
				g.recordServer(pid)
			}
		})
	}
	return g
}

func (g *loadGenerator) stop() {
	g.isStopped.Store(true)
	g.workers.Wait()
	g.t.Logf("%d calls to %d servers", g.callCount.Load(), len(g.pids))
}

func (g *loadGenerator) recordServer(pid string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !slices.Contains(g.pids, pid) {
		g.pids = append(g.pids, pid)
	}
}

func (g *loadGenerator) waitForServerCount(expected int) {
	g.t.Helper()
	testutil.WaitUntil(g.t, "the new server responds", func() bool {
		g.mu.Lock()
		defer g.mu.Unlock()
		return len(g.pids) >= expected
	})
}
