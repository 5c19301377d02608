package dubbo_test

import (
	"context"
	"fmt"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/dubbo"
	"github.com/usherlb/usher/registry/provider"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestCallsReachProvidersWithAJavaPackage(t *testing.T) {
	t.Parallel()
	const javaName = "com.acme.api.Greeter"
	reg := connectRegistry(t, zootest.Start(t))
	for name, path := range map[string]string{"match": greeter, "other": "greeter.Other"} {
		listener := listenOnLoopback(t)
		startServer(t, listener, name)
		createProviderNode(t, reg, javaName, fmt.Sprintf("tri://%s/%s?interface=%s&group=%s", listener.Addr(), path, javaName, name))
	}
	conn := openPlugin(t, reg, javaName+"?group=*")
	waitForServers(t, conn, "match")
	if _, err := invoke(t.Context(), conn, "/greeter.Third/SayHello"); !strings.Contains(fmt.Sprint(err), "under the path") {
		t.Errorf("a call under no provider's path ended with %v", err)
	}
	waitForServers(t, openGateway(t, reg, gateway.Service{Name: javaName, Group: "match"}), "match")
}

// idleListener's connections fail after idleTimeout without input, as those of a Java provider do.
type idleListener struct {
	net.Listener
	idleTimeout time.Duration
}

type idleConn struct {
	net.Conn
	idleTimeout time.Duration
}

func (l idleListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return idleConn{conn, l.idleTimeout}, err
}

func (c idleConn) Read(buffer []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(c.idleTimeout))
	return c.Conn.Read(buffer)
}

// The server has grpc-go's default policy, so PING frames at this rate would end the call too.
func TestIdleCallOutlastsTheProvidersIdleTimeout(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	const idleTimeout = 2 * time.Second
	reg := connectRegistry(t, zootest.Start(t))
	listener := listenOnLoopback(t)
	serveHandler(t, idleListener{listener, idleTimeout}, func(_ any, stream grpc.ServerStream) error {
		time.Sleep(2 * idleTimeout)
		return stream.SendMsg(wrapperspb.String("late"))
	})
	createProviderNode(t, reg, greeter, fmt.Sprintf("tri://%s/%s?heartbeat=200", listener.Addr(), greeter))
	_, err := invoke(t.Context(), openPlugin(t, reg, greeter), sayHello)
	testutil.RequireNoError(t, err)
}

func TestGoProviderUsesItsJavaPackageAndOutlastsDubbosNotificationDelay(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	reg := connectRegistry(t, zootest.Start(t))
	p := provider.New(reg, registry.Instance{Service: "test"}, provider.AlsoIn(dubbo.Layout{}))
	server := grpc.NewServer(p.ServerOptions()...)
	testpb.RegisterTestServiceServer(server, emptyCallServer{})
	listener := listenOnLoopback(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	stopped := make(chan error, 1)
	go func() { stopped <- p.ServeGRPC(ctx, server, listener) }()

	for _, name := range []string{"io.grpc.testing.integration.TestService", "grpc.testing.TestService"} {
		conn := openPlugin(t, reg, name)
		testutil.WaitUntilNoError(t, func() error {
			if _, err := invoke(t.Context(), conn, testpb.TestService_EmptyCall_FullMethodName); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			return nil
		})
	}
	shutdownStart := time.Now()
	cancel()
	testutil.RequireNoError(t, <-stopped)
	if elapsed := time.Since(shutdownStart); elapsed < 6*time.Second {
		t.Errorf("the server stopped after %v, expected 6s or more", elapsed)
	}
}

// A Java consumer sends a PING after each minute without traffic.
func TestGoProviderAcceptsTheKeepaliveOfAJavaConsumer(t *testing.T) {
	reg := connectRegistry(t, zootest.Start(t))
	synctest.Test(t, func(t *testing.T) {
		options := provider.New(reg, registry.Instance{Service: "test"}).ServerOptions()
		server := grpc.NewServer(append(options, grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
			time.Sleep(10 * time.Minute)
			return stream.SendMsg(wrapperspb.String("late"))
		}))...)
		listener := bufconn.Listen(1 << 16)
		go func() { _ = server.Serve(listener) }()
		defer server.Stop()
		conn, err := grpc.NewClient("passthrough:///provider", plaintext,
			grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }),
			grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: time.Minute, PermitWithoutStream: true}))
		testutil.RequireNoError(t, err)
		defer conn.Close()
		testutil.RequireNoError(t, conn.Invoke(t.Context(), sayHello, wrapperspb.String(""), new(wrapperspb.StringValue)))
	})
}

type emptyCallServer struct {
	testpb.UnimplementedTestServiceServer
}

func (emptyCallServer) EmptyCall(context.Context, *testpb.Empty) (*testpb.Empty, error) {
	return &testpb.Empty{}, nil
}
