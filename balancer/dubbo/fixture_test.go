package dubbo_test

import (
	"context"
	"log/slog"
	"net"
	"net/url"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/usherlb/usher/balancer/dubbo"
	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/zoo"
)

const ruleRoot = "/dubbo/config/dubbo/"

var plaintext = grpc.WithTransportCredentials(insecure.NewCredentials())

func connectRegistry(t *testing.T, servers string, opts ...registry.Option) *registry.Client {
	t.Helper()
	defaults := []registry.Option{registry.WithLogger(slog.New(slog.DiscardHandler)), registry.WithStateDir("")}
	reg, err := registry.Connect(t.Context(), servers, append(defaults, opts...)...)
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { _ = reg.Close() })
	return reg
}

func createNode(t *testing.T, reg *registry.Client, path, data string) {
	t.Helper()
	_, err := reg.Zoo().Create(t.Context(), path, []byte(data), zoo.Persistent, zoo.WithParents())
	testutil.RequireNoError(t, err)
}

func createProviderNode(t *testing.T, reg *registry.Client, iface, providerURL string) {
	t.Helper()
	createNode(t, reg, "/dubbo/"+iface+"/providers/"+url.QueryEscape(providerURL), "")
}

func listenOnLoopback(t *testing.T) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// startServer answers every method with name.
func startServer(t *testing.T, listener net.Listener, name string) *grpc.Server {
	return serveHandler(t, listener, func(_ any, stream grpc.ServerStream) error { return stream.SendMsg(wrapperspb.String(name)) })
}

func serveHandler(t *testing.T, listener net.Listener, handler grpc.StreamHandler) *grpc.Server {
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(srv any, stream grpc.ServerStream) error {
		if method, _ := grpc.MethodFromServerStream(stream); strings.HasPrefix(method, "/grpc.health.") {
			return status.Error(codes.Unimplemented, "as in Dubbo")
		}
		return handler(srv, stream)
	}))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return server
}

func openPlugin(t *testing.T, reg *registry.Client, target string) *grpc.ClientConn {
	t.Helper()
	conn, err := dubbo.NewClient(reg, target, plaintext)
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// openGateway returns a connection to a gateway that routes every call to service.
func openGateway(t *testing.T, reg *registry.Client, service gateway.Service) *grpc.ClientConn {
	t.Helper()
	service.Layout = "dubbo"
	gw, err := gateway.New(reg, gateway.Config{
		Routes: []gateway.Route{{Service: "greeter"}}, Services: map[string]gateway.Service{"greeter": service},
	})
	testutil.RequireNoError(t, err)
	listener := listenOnLoopback(t)
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() { stopped <- gw.Serve(ctx, listener) }()
	conn, err := grpc.NewClient(listener.Addr().String(), plaintext)
	testutil.RequireNoError(t, err)
	t.Cleanup(func() {
		_ = conn.Close()
		cancel()
		testutil.RequireNoError(t, <-stopped)
	})
	return conn
}

// invoke returns the name of the server that answered.
func invoke(ctx context.Context, conn *grpc.ClientConn, method string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, testutil.Timeout)
	defer cancel()
	var reply wrapperspb.StringValue
	err := conn.Invoke(ctx, method, wrapperspb.String(""), &reply)
	return reply.Value, err
}
