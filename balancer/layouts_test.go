package balancer_test

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"strings"
	"testing"

	"google.golang.org/grpc"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"

	"github.com/usherlb/usher/balancer/curator"
	"github.com/usherlb/usher/balancer/dubbo"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo"
)

const iface = "grpc.testing.TestService"

// dubboProvider answers with its name and the Triple headers that it received.
type dubboProvider struct {
	testpb.UnimplementedTestServiceServer
	name string
}

func (e dubboProvider) UnaryCall(ctx context.Context, _ *testpb.SimpleRequest) (*testpb.SimpleResponse, error) {
	md, _ := metadata.FromIncomingContext(ctx)
	return &testpb.SimpleResponse{ServerId: fmt.Sprint(e.name, md["tri-service-group"], md["tri-service-version"], md["token"])}, nil
}

func startDubboProvider(t *testing.T, name string) string {
	lis, server := testutil.Must(net.Listen("tcp", "127.0.0.1:0")), grpc.NewServer()
	testpb.RegisterTestServiceServer(server, dubboProvider{name: name})
	go func() { _ = server.Serve(lis) }()
	t.Cleanup(server.Stop)
	return lis.Addr().String()
}

func (c *cluster) registerDubboURL(root, scheme, address, path, query string) {
	name := url.QueryEscape(scheme + "://" + address + "/" + path + "?interface=" + iface + "&" + query)
	testutil.Must(c.zk.Create(testutil.NewContext(c.t, testutil.Timeout), root+"/"+iface+"/providers/"+name, nil, zoo.Ephemeral, zoo.WithParents()))
}

// assertReplies makes calls with the metadata md. Each reply or error must contain expected.
func (c *client) assertReplies(expected string, md ...string) {
	c.t.Helper()
	for range 10 {
		reply, err := c.UnaryCall(metadata.AppendToOutgoingContext(testutil.NewContext(c.t, testutil.Timeout), md...), &testpb.SimpleRequest{})
		if actual := fmt.Sprint(reply.GetServerId(), " ", err); !strings.Contains(actual, expected) {
			c.t.Fatalf("with %q: reply = %s, expected %s", md, actual, expected)
		}
	}
}

func TestDubboTargets(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	both, gray, uncalled := startDubboProvider(t, "both"), startDubboProvider(t, "gray"), startBackend(t)
	c.registerDubboURL("/dubbo", "tri", both, iface, "group=blue&version=1.0.0&token=t1")
	c.registerDubboURL("/dubbo", "tri", both, iface, "group=green&version=2.0.0")
	c.registerDubboURL("/dubbo", "tri", gray, iface, "group=blue&version=1.0.0&dubbo.tag=gray")
	c.registerDubboURL("/dubbo", "dubbo", uncalled.address, iface, "group=blue&version=1.0.0")
	c.registerDubboURL("/dubbo", "dubbo", uncalled.address, iface, "group=old")
	c.registerDubboURL("/dubbo", "tri", uncalled.address, "context/"+iface, "group=moved")
	c.registerDubboURL("/custom", "tri", gray, iface, "side=provider")
	reg := connectRegistry(t, c.servers)
	open := func(query string) *client {
		return newClient(t, testutil.Must(dubbo.NewClient(reg, iface+"?"+query, plaintext)))
	}

	blue := dialURL(t, "dubbo://"+c.servers+"/"+iface+"?group=blue&version=1.0.0&application=shop")
	blue.assertReplies("both[blue] [1.0.0] [t1]")
	blue.assertReplies("both[blue] [1.0.0] [t1]", "tri-service-group", "blue")
	blue.assertReplies("remove it from the call", "tri-service-group", "green")
	blue.assertReplies("gray[blue] [1.0.0] []", "dubbo.tag", "gray")
	blue.assertReplies("both[blue]", "dubbo.tag", "absent")
	blue.assertReplies(`has the tag "absent"`, "dubbo.tag", "absent", "dubbo.force.tag", "true")

	consumers := func() string {
		names, _, _ := c.zk.Children(testutil.NewContext(t, testutil.Timeout), "/dubbo/"+iface+"/consumers")
		return testutil.Must(url.QueryUnescape(strings.Join(names, " ")))
	}
	testutil.WaitUntil(t, "the consumer is listed", func() bool { return strings.Contains(consumers(), "application=shop") })
	_ = blue.conn.Close()
	testutil.WaitUntil(t, "the consumer has gone", func() bool { return consumers() == "" })

	open("group=green&version=*").assertReplies("both[green] [2.0.0] []")
	open("group=blue&version=1.0.0&dubbo.tag=gray").assertReplies("gray[blue]")
	open("root=/custom").assertReplies("gray[] [] []")
	open("").assertReplies("(6 registered)")
	open("group=old").assertReplies("speaks only dubbo://")
	open("group=moved").assertReplies(`under the path "context/`)
	if n := uncalled.accepted.Load(); n > 0 {
		t.Errorf("a provider that cannot be called was dialled %d times", n)
	}
}

func TestCuratorTargets(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	for _, root := range []string{"/services", "/discovery"} {
		_, port, _ := net.SplitHostPort(startDubboProvider(t, root))
		doc := `{"name":"checkout","id":"a","address":"127.0.0.1","port":` + port + `,"payload":null,"serviceType":"DYNAMIC"}`
		testutil.Must(c.zk.Create(testutil.NewContext(t, testutil.Timeout), root+"/checkout/a", []byte(doc), zoo.Ephemeral, zoo.WithParents()))
	}
	dialURL(t, "curator://"+c.servers+"/checkout").assertReplies("/services[]")
	reg := connectRegistry(t, c.servers)
	newClient(t, testutil.Must(curator.NewClient(reg, "checkout?root=/discovery", plaintext))).assertReplies("/discovery[]")
	if _, err := curator.NewClient(reg, "checkout?root=/a/../b", plaintext); err == nil {
		t.Error("a bad root was accepted")
	}
}
