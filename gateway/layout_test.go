package gateway_test

import (
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"google.golang.org/grpc"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

const dubboInterface = "grpc.testing.TestService"

// startTripleBackend responds to any method with name, the request path and the Triple headers.
func startTripleBackend(t *testing.T, name string) string {
	lis := listenLoopback(t)
	srv := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		method, _ := grpc.MethodFromServerStream(stream)
		md, _ := metadata.FromIncomingContext(stream.Context())
		return stream.SendMsg(&testpb.SimpleResponse{ServerId: fmt.Sprint(name, method, md["tri-service-group"], md["tri-service-version"], md["token"])})
	}))
	go func() { _ = srv.Serve(lis) }()
	t.Cleanup(srv.Stop)
	return lis.Addr().String()
}

func (f *gatewayFixture) createEphemeralZnode(path, data string) {
	testutil.Must(f.reg.Zoo().Create(newContext(f.t), path, []byte(data), zoo.Ephemeral, zoo.WithParents()))
}

func TestRoutesToDubbo(t *testing.T) {
	t.Parallel()
	var log jsonLogRecorder
	fixture := startGateway(t, gateway.Config{Logger: log.newLogger()})
	both, gray := startTripleBackend(t, "both"), startTripleBackend(t, "gray")
	for _, provider := range []string{
		"tri://" + both + "/" + dubboInterface + "?group=blue&version=1.0.0&token=t1",
		"tri://" + both + "/context/" + dubboInterface + "?interface=" + dubboInterface,
		"tri://" + gray + "/" + dubboInterface + "?group=blue&version=1.0.0&dubbo.tag=gray",
		"dubbo://" + gray + "/" + dubboInterface + "?group=old",
	} {
		fixture.createEphemeralZnode("/custom/"+dubboInterface+"/providers/"+url.QueryEscape(provider), "")
	}
	selectProviders := func(group, version string) {
		fixture.mustReload(gateway.Config{
			Routes:   []gateway.Route{{Prefix: testRoute, Service: "test"}},
			Services: map[string]gateway.Service{"test": {Layout: " Dubbo", Name: dubboInterface, Root: "/custom", Group: group, Version: version}},
		})
	}
	client := fixture.newGRPCClient()
	assertResponse := func(expected string, md ...string) {
		t.Helper()
		reply, err := client.UnaryCall(metadata.AppendToOutgoingContext(newContext(t), md...), &testpb.SimpleRequest{})
		if actual := fmt.Sprint(reply.GetServerId(), " ", err); !strings.Contains(actual, expected) {
			t.Errorf("with %q: got %s, expected %s", md, actual, expected)
		}
	}
	const method = testRoute + "UnaryCall"
	clientMetadata := []string{"tri-service-group", "green", "tri-service-version", "9", "token", "mine"}

	selectProviders("blue", "1.0.0")
	assertResponse("both"+method+"[blue] [1.0.0] [t1]", clientMetadata...)
	assertResponse("gray"+method+"[blue] [1.0.0] []", "dubbo.tag", "gray")
	assertResponse("both"+method, "dubbo.tag", "absent")
	assertResponse("usher: service unavailable", "dubbo.tag", "absent", "dubbo.force.tag", "true")
	log.waitForLine(t, `has the tag \"absent\"`)
	selectProviders("", "")
	assertResponse("both/context"+method+"[] [] [mine]", clientMetadata...)
	selectProviders("old", "")
	assertResponse("usher: service unavailable")
	log.waitForLine(t, "speaks only dubbo://")
	if endpoints := fixture.getServiceStats("test").Endpoints; len(endpoints) > 0 {
		t.Errorf("dialled %v", endpoints)
	}
}

func TestRoutesToCuratorAlsoFromASnapshot(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	cfg := gateway.Config{
		Routes:   []gateway.Route{{Service: "checkout"}},
		Services: map[string]gateway.Service{"checkout": {Layout: "curator", Protocol: "http"}},
	}
	dir, proxy := t.TempDir(), zootest.NewProxy(t, zootest.Start(t))
	fixture := startGatewayOn(t, cfg, proxy.Addr(), registry.WithStateDir(dir))
	client := newURLClient(t, fixture.addr)
	client.requireResponse("http://shop/cart", "503 usher: service unavailable…")

	_, port, _ := net.SplitHostPort(startTestServer(t, newNamedHandler("java"), nil))
	fixture.createEphemeralZnode("/services/checkout/a", `{"name":"checkout","id":"a","address":"127.0.0.1","port":`+port+`}`)
	testutil.WaitUntil(t, "the instance responds", func() bool {
		_, resp := client.get("http://shop/cart")
		return resp.StatusCode == http.StatusOK
	})
	testutil.RequireNoError(t, fixture.stop()) // Stopping saves the snapshot.

	proxy.Partition()
	fixture = startGatewayOn(t, cfg, proxy.Addr(), registry.WithStateDir(dir))
	newURLClient(t, fixture.addr).requireResponse("http://shop/cart", "java /cart")
	if fixture.gw.Stats().SnapshotAge == 0 {
		t.Error("the snapshot has no age")
	}
}

func TestLayoutErrorsContainTheFieldPath(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct {
		key     string
		service gateway.Service
	}{
		{"layout", gateway.Service{Layout: "eureka"}},
		{"name", gateway.Service{Name: "a"}},
		{"name", gateway.Service{Layout: "dubbo", Name: "a/b"}},
		{"root", gateway.Service{Root: "/a"}},
		{"root", gateway.Service{Layout: "curator", Root: "/a/../b"}},
		{"group", gateway.Service{Layout: "curator", Group: "blue"}},
		{"version", gateway.Service{Version: "1"}},
		{"protocol", gateway.Service{Layout: "dubbo", Protocol: "dubbo"}},
		{"protocol", gateway.Service{Layout: "curator", Protocol: "smtp"}},
		{"backends", gateway.Service{Layout: "dubbo", Backends: []string{"127.0.0.1:1"}}},
	} {
		err := gateway.Config{Services: map[string]gateway.Service{"s": tt.service}}.Validate()
		if err == nil || !strings.HasPrefix(err.Error(), "services.s."+tt.key+": ") {
			t.Errorf("%+v: error %v, expected one at %s", tt.service, err, tt.key)
		}
	}
}
