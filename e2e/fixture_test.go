//go:build unix

package e2e

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/usherlb/usher/examples/greeter"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
)

const (
	greeterRoute = "/greeter.Greeter/"
	// pythonPath is the interpreter for which Debian installs kazoo and grpcio.
	pythonPath = "/usr/bin/python3"
)

var plaintext = grpc.WithTransportCredentials(insecure.NewCredentials())

// requirePythonModule skips the test if the module cannot be imported. In CI it fails the test instead.
func requirePythonModule(t *testing.T, name string) {
	t.Helper()
	if err := exec.Command(pythonPath, "-c", "import "+name).Run(); err != nil {
		if os.Getenv("CI") == "true" {
			t.Fatalf("%s cannot import %s: %v", pythonPath, name, err)
		}
		t.Skipf("%s cannot import %s: %v", pythonPath, name, err)
	}
}

// listAddresses returns the greeter addresses that usher ls prints.
func listAddresses(t *testing.T, zk string) (addresses []string) {
	t.Helper()
	var instances []registry.Instance
	testutil.RequireNoError(t, json.Unmarshal([]byte(runProgram(t, "usher", "ls", "greeter", "--json", "--zk", zk)), &instances))
	for _, inst := range instances {
		addresses = append(addresses, inst.Address)
	}
	return addresses
}

type serverProcess struct {
	*process
	address string
}

// startServer starts the example server and waits until it is listed.
func startServer(t *testing.T, zk, delay string) serverProcess {
	t.Helper()
	p := startProgram(t, "server", "-zk", zk, "-listen", "127.0.0.1:0", "-delay", delay)
	address := p.waitForOutput(`advertising.* address=(\S+) `)
	testutil.WaitUntil(t, "the server is listed", func() bool { return slices.Contains(listAddresses(t, zk), address) })
	return serverProcess{p, address}
}

// plainBackend is a greeter server that does not use Usher's provider package.
type plainBackend struct {
	greeter.UnimplementedGreeterServer
	address string
	onCall  func(context.Context)
}

func startPlainBackend(t *testing.T, onCall func(context.Context)) (address string) {
	t.Helper()
	lis, err := net.Listen("tcp", "127.0.0.1:0")
	testutil.RequireNoError(t, err)
	srv := grpc.NewServer()
	greeter.RegisterGreeterServer(srv, plainBackend{address: lis.Addr().String(), onCall: onCall})
	go func() { _ = srv.Serve(lis) }()
	t.Cleanup(srv.Stop)
	return lis.Addr().String()
}

func (b plainBackend) SayHello(ctx context.Context, _ *greeter.SayHelloRequest) (*greeter.SayHelloResponse, error) {
	if b.onCall != nil {
		b.onCall(ctx)
	}
	return &greeter.SayHelloResponse{Server: b.address}, nil
}

type gatewayProcess struct {
	*process
	address, admin string
}

// startGateway starts usher gateway and waits until it is ready.
func startGateway(t *testing.T, zk string, args ...string) gatewayProcess {
	t.Helper()
	p := startProgram(t, "usher", append([]string{"gateway", "--zk", zk, "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"}, args...)...)
	gw := gatewayProcess{process: p, address: p.waitForOutput(`listen=(\S+) `), admin: p.waitForOutput(`admin=(\S+) `)}
	gw.waitForStatus("/readyz", http.StatusOK)
	return gw
}

func (gw gatewayProcess) getAdminPath(path string) (status int, body string) {
	gw.t.Helper()
	resp, err := (&http.Client{Timeout: testutil.Timeout}).Get("http://" + gw.admin + path)
	testutil.RequireNoError(gw.t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	testutil.RequireNoError(gw.t, err)
	return resp.StatusCode, string(text)
}

func (gw gatewayProcess) waitForStatus(path string, expected int) {
	gw.t.Helper()
	testutil.WaitUntil(gw.t, path+" responds with "+strconv.Itoa(expected), func() bool {
		status, _ := gw.getAdminPath(path)
		return status == expected
	})
}

func (gw gatewayProcess) dial() *grpc.ClientConn {
	gw.t.Helper()
	conn, err := grpc.NewClient(gw.address, plaintext)
	testutil.RequireNoError(gw.t, err)
	gw.t.Cleanup(func() { conn.Close() })
	return conn
}

// callGreeter makes one call, with headers as alternating names and values, and
// returns the address of the server that responded.
func callGreeter(conn *grpc.ClientConn, headers ...string) (string, error) {
	ctx, cancel := context.WithTimeout(metadata.AppendToOutgoingContext(context.Background(), headers...), testutil.Timeout)
	defer cancel()
	reply, err := greeter.NewGreeterClient(conn).SayHello(ctx, &greeter.SayHelloRequest{})
	return reply.GetServer(), err
}

// runClient runs the example client, whose calls must all succeed, and returns
// the number of responses by server address.
func runClient(t *testing.T, calls int, target ...string) map[string]int {
	t.Helper()
	out := runProgram(t, "client", append([]string{"-calls", strconv.Itoa(calls), "-concurrency", "8"}, target...)...)
	responseCounts := make(map[string]int)
	for line := range strings.Lines(out) {
		address, count, _ := strings.Cut(line, " ")
		n, err := strconv.Atoi(strings.TrimSpace(count))
		if err != nil {
			t.Fatalf("client printed %q", line)
		}
		responseCounts[address] = n
	}
	return responseCounts
}

func connectRegistry(t *testing.T, zk string) *registry.Client {
	t.Helper()
	reg, err := registry.Connect(t.Context(), zk, registry.WithStateDir(""))
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { reg.Close() })
	return reg
}
