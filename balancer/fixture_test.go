package balancer_test

import (
	"context"
	"encoding/json"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"

	"github.com/usherlb/usher/balancer"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/loadreport"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m)
}

var plaintext = grpc.WithTransportCredentials(insecure.NewCredentials())

// backend is a plain gRPC server, which answers with its address.
type backend struct {
	testpb.UnimplementedTestServiceServer
	net.Listener
	server                  *grpc.Server
	address                 string
	accepted, open, streams atomic.Int64
	delay                   atomic.Int64
	report                  atomic.Pointer[loadreport.Report]
	authority               atomic.Value
}

func startBackend(t *testing.T) *backend { return startBackendAt(t, "127.0.0.1:0") }

func startBackendAt(t *testing.T, address string) *backend {
	b := &backend{Listener: testutil.Must(net.Listen("tcp", address)), server: grpc.NewServer(grpc.WaitForHandlers(true))}
	b.address = b.Addr().String()
	testpb.RegisterTestServiceServer(b.server, b)
	var serving sync.WaitGroup
	serving.Go(func() { _ = b.server.Serve(b) })
	t.Cleanup(func() {
		b.server.Stop()
		serving.Wait()
	})
	return b
}

func (b *backend) Accept() (net.Conn, error) {
	conn, err := b.Listener.Accept()
	if err != nil {
		return nil, err
	}
	b.accepted.Add(1)
	b.open.Add(1)
	return countedConn{conn, sync.OnceFunc(func() { b.open.Add(-1) })}, nil
}

type countedConn struct {
	net.Conn
	closed func()
}

func (c countedConn) Close() error {
	c.closed()
	return c.Conn.Close()
}

func (b *backend) UnaryCall(ctx context.Context, _ *testpb.SimpleRequest) (*testpb.SimpleResponse, error) {
	time.Sleep(time.Duration(b.delay.Load()))
	b.authority.Store(metadata.ValueFromIncomingContext(ctx, ":authority")[0])
	var err error
	if report := b.report.Load(); report != nil {
		err = grpc.SetTrailer(ctx, metadata.Pairs(loadreport.HeaderName, string(report.Append(nil))))
	}
	return &testpb.SimpleResponse{ServerId: b.address}, err
}

func (b *backend) FullDuplexCall(stream testpb.TestService_FullDuplexCallServer) error {
	b.streams.Add(1)
	defer b.streams.Add(-1)
	for {
		if _, err := stream.Recv(); err != nil {
			return nil //nolint:nilerr // the caller ends the stream
		}
		if err := stream.Send(&testpb.StreamingOutputCallResponse{}); err != nil {
			return err
		}
	}
}

// cluster is a ZooKeeper tree in which a test writes the znodes of "orders" directly.
type cluster struct {
	t       *testing.T
	servers string
	zk      *zoo.Client
}

func newCluster(t *testing.T) *cluster {
	return newClusterAt(t, zootest.Start(t))
}

func newClusterAt(t *testing.T, servers string) *cluster {
	return &cluster{t: t, servers: servers, zk: connectRegistry(t, servers).Zoo()}
}

func getZnodePath(address string) string { return "/servers/orders/" + address }

func (c *cluster) addInstance(inst registry.Instance) {
	testutil.Must(c.zk.Create(testutil.NewContext(c.t, testutil.Timeout), getZnodePath(inst.Address), testutil.Must(json.Marshal(inst)), zoo.Ephemeral, zoo.WithParents()))
}

func (c *cluster) setInstance(inst registry.Instance) {
	testutil.Must(c.zk.Set(testutil.NewContext(c.t, testutil.Timeout), getZnodePath(inst.Address), testutil.Must(json.Marshal(inst)), zoo.AnyVersion))
}

func (c *cluster) setLoad(b *backend, load int) {
	c.setInstance(registry.Instance{Address: b.address, Load: &load})
}
func (c *cluster) markLeaving(b *backend) {
	c.setInstance(registry.Instance{Address: b.address, Leaving: true})
}

func (c *cluster) deleteTree(path string) {
	if err := c.zk.DeleteTree(testutil.NewContext(c.t, testutil.Timeout), path); err != nil {
		c.t.Fatal(err)
	}
}

// startBackends starts and registers one backend per load.
func (c *cluster) startBackends(loads ...int) (backends []*backend) {
	for _, load := range loads {
		b := startBackend(c.t)
		c.addInstance(registry.Instance{Address: b.address, Load: &load})
		backends = append(backends, b)
	}
	return backends
}

func connectRegistry(t *testing.T, servers string) *registry.Client {
	reg := testutil.Must(registry.Connect(t.Context(), servers))
	t.Cleanup(func() { _ = reg.Close() })
	return reg
}

type client struct {
	testpb.TestServiceClient
	t    *testing.T
	conn *grpc.ClientConn
}

func newClient(t *testing.T, conn *grpc.ClientConn) *client {
	t.Cleanup(func() { _ = conn.Close() })
	return &client{testpb.NewTestServiceClient(conn), t, conn}
}

func dial(t *testing.T, servers string, opts ...grpc.DialOption) *client {
	return newClient(t, testutil.Must(balancer.NewClient(connectRegistry(t, servers), "orders", append(opts, plaintext)...)))
}

func dialURL(t *testing.T, target string) *client {
	return newClient(t, testutil.Must(grpc.NewClient(target, plaintext)))
}

// call returns the address that answered.
func (c *client) call(timeout time.Duration, opts ...grpc.CallOption) (string, error) {
	ctx, cancel := context.WithTimeout(c.t.Context(), timeout)
	defer cancel()
	reply, err := c.UnaryCall(ctx, &testpb.SimpleRequest{}, opts...)
	return reply.GetServerId(), err
}

// waitForBackend waits until b answers a call.
func (c *client) waitForBackend(b *backend) {
	c.t.Helper()
	testutil.WaitUntil(c.t, "a call reaches "+b.address, func() bool {
		actual, _ := c.call(testutil.Timeout)
		return actual == b.address
	})
}

// measureShare makes calls that must all succeed, and returns the fraction that b answered.
func (c *client) measureShare(b *backend, callers, callsPerCaller int) float64 {
	var hits atomic.Int64
	var all sync.WaitGroup
	for range callers {
		all.Go(func() {
			for range callsPerCaller {
				actual, err := c.call(testutil.Timeout)
				if err != nil {
					c.t.Error(err)
					return
				}
				if actual == b.address {
					hits.Add(1)
				}
			}
		})
	}
	all.Wait()
	return float64(hits.Load()) / float64(callers*callsPerCaller)
}

// waitForPreference waits until over 90% of concurrent calls go to b.
func (c *client) waitForPreference(b *backend) {
	c.t.Helper()
	testutil.WaitUntil(c.t, "calls favour "+b.address, func() bool { return c.measureShare(b, 16, 10) > 0.9 })
}

// openStream returns a stream that has been answered once.
func (c *client) openStream() testpb.TestService_FullDuplexCallClient {
	stream := testutil.Must(c.FullDuplexCall(testutil.NewContext(c.t, 2*testutil.Timeout)))
	exchangeMessage(stream)
	return stream
}

func exchangeMessage(stream testpb.TestService_FullDuplexCallClient) {
	testutil.Must(struct{}{}, stream.Send(&testpb.StreamingOutputCallRequest{}))
	testutil.Must(stream.Recv())
}
