package dubbo

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/dubbo/internal/dubbourl"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func connectClient(t testing.TB, servers string) *registry.Client {
	t.Helper()
	reg, err := registry.Connect(t.Context(), servers, registry.WithLogger(slog.New(slog.DiscardHandler)), registry.WithStateDir(""))
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { _ = reg.Close() })
	return reg
}

// dubboFixture is a ZooKeeper to which a test writes Dubbo's znodes.
type dubboFixture struct {
	t   *testing.T
	reg *registry.Client
}

func newDubboFixture(t *testing.T) dubboFixture {
	t.Parallel()
	return dubboFixture{t, connectClient(t, zootest.Start(t))}
}

func (fixture dubboFixture) writeNode(path, data string) {
	fixture.t.Helper()
	testutil.RequireNoError(fixture.t, updateNode(fixture.t.Context(), fixture.reg.Zoo(), path, func(string) string { return data }))
}

func (fixture dubboFixture) writeURL(category, url string) (path string) {
	path = "/dubbo/a.B/" + category + "/" + dubbourl.Escape(url)
	fixture.writeNode(path, "")
	return path
}

func (fixture dubboFixture) deleteNode(path string) {
	testutil.RequireNoError(fixture.t, fixture.reg.Zoo().Delete(fixture.t.Context(), path, zoo.AnyVersion))
}

// startWatcher returns a function that waits until the view of a.B has exactly the
// instances given, and a problem with each text that follows a "!".
func (fixture dubboFixture) startWatcher(l Layout) func(expected ...string) *registry.View {
	w, err := fixture.reg.Watch("a.B", registry.From(l))
	testutil.RequireNoError(fixture.t, err)
	return func(expected ...string) *registry.View {
		fixture.t.Helper()
		ctx, cancel := context.WithTimeout(fixture.t.Context(), testutil.Timeout)
		defer cancel()
		var view *registry.View
		var actual []string
		for {
			view, err = w.Next(ctx, view)
			if err != nil {
				fixture.t.Fatalf("%v\n got %q\nexpected %q", err, actual, expected)
			}
			actual = nil
			for _, inst := range view.Instances {
				actual = append(actual, formatInstance(inst))
			}
			for _, problem := range view.Problems {
				actual = append(actual, "!"+problem.Error())
			}
			if slices.EqualFunc(actual, expected, func(actual, expected string) bool {
				return actual == expected || expected[0] == '!' && actual[0] == '!' && strings.Contains(actual, expected[1:])
			}) {
				return view
			}
		}
	}
}

func formatInstanceJSON(port int, labels string) string {
	return fmt.Sprintf(`{"name":"shop","address":"127.0.0.1","port":%d,"sslPort":null,"payload":{"@class":%q,"metadata":{%s}}}`, port, payloadClass, labels)
}

func TestRegistrationAtBothLevelsIsRecreated(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	server := zootest.StartServer(t)
	fixture := dubboFixture{t, connectClient(t, server.Addr())}
	inst := registry.Instance{Service: "shop", Address: "127.0.0.1:1", Weight: new(7), Methods: map[string][]string{"a.B": {"Get"}}}
	r, err := fixture.reg.Register(inst, registry.AlsoIn(Layout{Group: "g", Version: "1", Tag: "t"}))
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, r.Wait(t.Context()))
	waitForView := fixture.startWatcher(Layout{})
	waitForView("127.0.0.1:1 grpc g/1 7 t")

	urls, _, err := fixture.reg.Zoo().Children(t.Context(), "/dubbo/a.B/providers")
	if err != nil || len(urls) != 1 || !strings.Contains(urls[0], "methods%3DGet") {
		t.Fatalf("got %q, %v", urls, err)
	}
	fixture.deleteNode("/dubbo/mapping/a.B")
	fixture.deleteNode("/services/shop/127.0.0.1:1")
	for _, path := range []string{"/dubbo/mapping/a.B", "/services/shop/127.0.0.1:1"} {
		testutil.WaitUntil(t, path+" is recreated", func() bool {
			data, _, _ := fixture.reg.Zoo().Get(t.Context(), path)
			return strings.Contains(string(data), "shop")
		})
	}
	inst.Weight = new(9)
	testutil.RequireNoError(t, r.Update(inst))
	waitForView("127.0.0.1:1 grpc g/1 9 t")
	testutil.RequireNoError(t, r.Leave(t.Context()))
	waitForView()
}

func TestApplicationsShareAMappingUnderAnotherRoot(t *testing.T) {
	fixture := newDubboFixture(t)
	fixture.writeNode("/prod/mapping/a.B", "java")
	var registrations []*registry.Registration
	for _, app := range []string{"a", "b", "c", "d"} {
		r, err := fixture.reg.Register(registry.Instance{Service: "a.B", Address: "127.0.0.1:1"}, registry.OnlyIn(Layout{Root: "prod", Application: app, Group: app}))
		testutil.RequireNoError(t, err)
		registrations = append(registrations, r)
	}
	for _, r := range registrations {
		testutil.RequireNoError(t, r.Wait(t.Context()))
	}
	data, _, err := fixture.reg.Zoo().Get(t.Context(), "/prod/mapping/a.B")
	if apps := slices.Sorted(strings.SplitSeq(string(data), ",")); err != nil || fmt.Sprint(apps) != "[a b c d java]" {
		t.Errorf("got %q, %v", data, err)
	}
	fixture.writeNode("/prod/a.B%24C/providers", "")
	fixture.writeNode("/prod/mapping/a.D", "java")
	all, err := fixture.reg.WatchAll(registry.From(Layout{Root: "/prod/"}))
	testutil.RequireNoError(t, err)
	catalog, err := all.Next(t.Context(), nil)
	testutil.RequireNoError(t, err)
	if s := catalog.Services; len(s) != 3 || s["a.B$C"] == nil || s["a.D"] == nil || len(s["a.B"].Instances) != 4 {
		t.Errorf("got %+v", catalog)
	}
}

func TestSpringDirectoryIsRejected(t *testing.T) {
	fixture := newDubboFixture(t)
	fixture.writeNode("/services/shop/1", `{"address":"127.0.0.1","payload":null}`)
	r, err := fixture.reg.Register(registry.Instance{Service: "a.B", Address: "127.0.0.1:1"}, registry.OnlyIn(Layout{Application: "shop"}))
	testutil.RequireNoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), testutil.Timeout)
	defer cancel()
	if err := r.Wait(ctx); err == nil || !strings.Contains(err.Error(), "not Dubbo's") {
		t.Errorf("got %v", err)
	}
}

func TestApplicationLevel(t *testing.T) {
	fixture := newDubboFixture(t)
	fixture.writeNode("/dubbo/mapping/a.B", "shop")
	fixture.writeNode("/services/shop/1", formatInstanceJSON(1, `"dubbo.metadata.revision":"r","dubbo.metadata.storage-type":"remote","weight":"5",
		"dubbo.endpoints":"[{\"port\":1,\"protocol\":\"dubbo\"},{\"port\":2,\"protocol\":\"tri\"}]"`))
	fixture.writeNode("/services/shop/3", formatInstanceJSON(3, `"dubbo.metadata.revision":"0"`))
	fixture.writeNode("/services/shop/4", formatInstanceJSON(4, `"dubbo.metadata.revision":"123","dubbo.endpoints":"[{\"port\":4,\"protocol\":\"tri\"}]",
		"dubbo.metadata-service.url-params":"{\"port\":\"5\",\"protocol\":\"dubbo\"}"`))
	waitForView := fixture.startWatcher(Layout{})
	view := waitForView("127.0.0.1:2 grpc / 5", "127.0.0.1:4 grpc / 100", "!unknown", "!needs Dubbo 3.3")
	if Match("", "")(&view.Instances[0]) {
		t.Error("an instance of unknown version was selected")
	}
	fixture.writeURL("providers", "tri://127.0.0.1:4/a.B?version=old")
	fixture.writeURL("providers", "tri://127.0.0.1:2/a.B?version=1")
	fixture.writeNode("/dubbo/metadata/shop/r", `{"services":{"a":{"name":"a.B","version":"1","protocol":"tri"},
		"b":{"name":"a.B","protocol":"dubbo","port":9,"params":{"weight":"6"}},"c":{"name":"a.C","protocol":"tri"}}}`)
	waitForView("127.0.0.1:2 grpc /1 5", "127.0.0.1:4 grpc /old 100", "127.0.0.1:9 dubbo / 6")
	fixture.deleteNode("/dubbo/mapping/a.B")
	fixture.writeURL("providers", "tri://127.0.0.1:x/a.B?token=secret")
	view = waitForView("127.0.0.1:2 grpc /1 100", "127.0.0.1:4 grpc /old 100", "!needs a port")
	if strings.Contains(view.Problems[0].Error(), "secret") {
		t.Errorf("a token appears in %v", view.Problems)
	}
}

func encodeMetadataReply(revision string) []byte {
	field := func(number protowire.Number, value string) string {
		return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), value))
	}
	const port7 = "\x28\x07"
	service := field(1, "a.B") + field(2, "g") + field(3, "1") + field(4, "tri") + port7 + field(6, "a.B") + field(7, field(1, "weight")+field(2, "30"))
	return []byte(field(1, "shop") + field(2, revision) + field(3, field(1, "g/a.B:1:tri")+field(2, service)))
}

func TestMetadataFromTheProviderIsRetried(t *testing.T) {
	testutil.SkipIfShort(t)
	fixture := newDubboFixture(t)
	var ready atomic.Bool
	srv := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		var revision wrapperspb.StringValue
		method, _ := grpc.MethodFromServerStream(stream)
		md, _ := metadata.FromIncomingContext(stream.Context())
		err := stream.RecvMsg(&revision)
		if err != nil || !ready.Load() || method != metadataMethod ||
			fmt.Sprint(md["tri-service-group"], md["tri-service-version"]) != "[shop] [2.0.0]" {
			return errors.New("not ready")
		}
		var reply emptypb.Empty
		reply.ProtoReflect().SetUnknown(encodeMetadataReply(revision.Value))
		return stream.SendMsg(&reply)
	}))
	lis, err := net.Listen("tcp", "127.0.0.1:0")
	testutil.RequireNoError(t, err)
	go func() { _ = srv.Serve(lis) }()
	defer srv.Stop()

	fixture.writeNode("/dubbo/mapping/a.B", "shop")
	fixture.writeNode("/services/shop/1", formatInstanceJSON(1, fmt.Sprintf(`"dubbo.metadata.revision":"r","meta-v":"2.0.0",
		"dubbo.metadata-service.url-params":"{\"port\":\"%d\",\"protocol\":\"tri\"}"`, lis.Addr().(*net.TCPAddr).Port)))
	waitForView := fixture.startWatcher(Layout{})
	waitForView("127.0.0.1:1 dubbo / 100", "!not ready")
	ready.Store(true)
	waitForView("127.0.0.1:7 grpc g/1 30")
}

func TestRulesApplyLive(t *testing.T) {
	fixture := newDubboFixture(t)
	fixture.writeURL("providers", "tri://127.0.0.1:1/a.B?application=shop&version=1")
	fixture.writeURL("providers", "tri://127.0.0.1:2/a.B?application=shop&version=1&env=gray&weight=50")
	const first, second, ruleRoot = "127.0.0.1:1 grpc /1 ", "127.0.0.1:2 grpc /1 ", "/dubbo/config/dubbo/"
	waitForView := fixture.startWatcher(Layout{Application: "front"})
	waitForView(first+"100", second+"50")

	fixture.writeURL("configurators", "override://0.0.0.0/a.B?version=2&weight=1")
	fixture.writeURL("configurators", "override://0.0.0.0/a.B?version=1&weight=2&enabled=false")
	fixture.writeURL("configurators", "absent://0.0.0.0/a.B?version=1&weight=3")
	waitForView(first+"3", second+"50")
	fixture.writeURL("configurators", "override://127.0.0.1:2/a.B?version=1&weight=4")
	fixture.writeURL("configurators", "override://0.0.0.0/a.B?version=1&weight=5")
	waitForView(first+"5", second+"4")
	disable := fixture.writeURL("configurators", "override://127.0.0.1:1/a.B?version=1&disabled=true")
	if view := waitForView(second + "4"); !slices.Equal(view.Left, []string{"127.0.0.1:1"}) {
		t.Errorf("Left is %q", view.Left)
	}
	fixture.deleteNode(disable)

	fixture.writeNode(ruleRoot+"shop.configurators", "\ufeffconfigs:\r\n- {side: provider, addresses: ['127.0.0.1:1'], parameters: {weight: 6}}\r\n")
	waitForView(first+"6", second+"4")
	fixture.writeNode(ruleRoot+"front.configurators", "configs: [{side: consumer, providerAddresses: ['127.0.0.1:2'], parameters: {weight: 7}}]")
	waitForView(first+"6", second+"7")
	fixture.writeNode(ruleRoot+"a.B:1:.configurators", "configs: [{side: consumer, addresses: [0.0.0.0], parameters: {weight: 8, timeout: 9}}]")
	waitForView(first+"8", second+"8", `!only in part: configs[0]: it sets "timeout"`)
	fixture.writeNode(ruleRoot+"a.B:1:.configurators", "configs: [")
	waitForView(first+"8", second+"8", "!earlier version stays")
	fixture.deleteNode(ruleRoot + "a.B:1:.configurators")

	fixture.writeNode(ruleRoot+"shop.tag-router", "configVersion: v3.0\nforce: true\ntags: [{name: x, addresses: ['127.0.0.1:1']}, {name: y, match: [{key: env, value: {exact: gray}}]}]")
	if view := waitForView(first+"6 x", second+"7 y"); !slices.Equal(view.Tags.Forced, []string{"x", "y"}) {
		t.Errorf("Tags is %+v", view.Tags)
	}
	fixture.writeNode(ruleRoot+"shop.tag-router", "enabled: false\ntags: [{name: x, addresses: ['127.0.0.1:1']}]")
	fixture.writeNode(ruleRoot+"other.condition-router", "conditions: ['=>']")
	fixture.writeNode(ruleRoot+"shop.condition-router", "enabled: false")
	fixture.writeNode(ruleRoot+"shop.script-router", "script: x")
	fixture.writeNode(ruleRoot+"shop.MESHAPPRULE", "kind: VirtualService")
	fixture.writeURL("routers", "route://0.0.0.0/a.B?name=night&router=script")
	waitForView(first+"6", second+"7", `!router "night"`, "!shop.MESHAPPRULE", "!shop.script-router")
}

func TestAnUnappliedRuleShowsNoToken(t *testing.T) {
	fixture := newDubboFixture(t)
	fixture.writeURL("configurators", "override://0.0.0.0/a.B?token=secret")
	fixture.writeURL("configurators", "override://0.0.0.0/a.B?timeout=9")
	if view := fixture.startWatcher(Layout{})(`!it sets "token"`, "!timeout%3D9"); strings.Contains(fmt.Sprint(view.Problems), "secret") {
		t.Errorf("a token appears in %v", view.Problems)
	}
}

func TestInterfaceLevelIsReadDespiteMappingAccessError(t *testing.T) {
	t.Parallel()
	servers := zootest.Start(t)
	fixture := dubboFixture{t, connectClient(t, servers)}
	fixture.writeURL("providers", "tri://127.0.0.1:1/a.B")
	fixture.writeNode("/dubbo/mapping", "")
	digest, err := zoo.NewDigest("java", "password")
	testutil.RequireNoError(t, err)
	owner, err := zoo.Connect(servers, zoo.Config{Digest: digest})
	testutil.RequireNoError(t, err)
	defer owner.Close()
	_, err = owner.Create(t.Context(), "/dubbo/mapping/a.B", []byte("shop"), zoo.Persistent)
	testutil.RequireNoError(t, err)
	fixture.startWatcher(Layout{})("127.0.0.1:1 grpc / 100", "!/dubbo/mapping/a.B")
}

// The first view has every provider once, from the application level, although they are decoded in several batches.
func TestManyProvidersAtBothLevels(t *testing.T) {
	fixture := newDubboFixture(t)
	fixture.writeNode("/dubbo/mapping/a.B", "shop")
	fixture.writeNode("/dubbo/metadata/shop/r", `{"services":{"a":{"name":"a.B","protocol":"tri"}}}`)
	fixture.writeNode("/dubbo/a.B/providers", "")
	fixture.writeNode("/services/shop", "")
	const size, firstPort = 600, 1000
	var ops []zoo.Op
	for port := firstPort; port < firstPort+size; port++ {
		document := formatInstanceJSON(port, fmt.Sprintf(`"dubbo.metadata.revision":"r","weight":"%d"`, port))
		ops = append(ops, zoo.CreateOp(fmt.Sprint("/services/shop/", port), []byte(document), zoo.Ephemeral),
			zoo.CreateOp("/dubbo/a.B/providers/"+dubbourl.Escape(fmt.Sprintf("tri://127.0.0.1:%d/a.B", port)), nil, zoo.Ephemeral))
	}
	_, err := fixture.reg.Zoo().Multi(t.Context(), ops...)
	testutil.RequireNoError(t, err)
	w, err := fixture.reg.Watch("a.B", registry.From(Layout{}))
	testutil.RequireNoError(t, err)
	view, err := w.Next(t.Context(), nil)
	testutil.RequireNoError(t, err)
	if len(view.Instances) != size {
		t.Fatalf("got %d instances, and problems %v", len(view.Instances), view.Problems)
	}
	for i, inst := range view.Instances {
		if actual, expected := formatInstance(inst), fmt.Sprintf("127.0.0.1:%d grpc / %[1]d", firstPort+i); actual != expected {
			t.Fatalf("got %q, expected %q", actual, expected)
		}
	}
}

func TestConsumerNode(t *testing.T) {
	fixture := newDubboFixture(t)
	c, err := RegisterConsumer(fixture.reg, Layout{Application: "front", Group: "*"}, "a.B")
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, c.(consumer).node.Wait(t.Context()))
	names, _, err := fixture.reg.Zoo().Children(t.Context(), "/dubbo/a.B/consumers")
	if err != nil || len(names) != 1 || !strings.Contains(names[0], dubbourl.Escape("application=front&category=consumers")) {
		t.Fatalf("got %q, %v", names, err)
	}
	testutil.RequireNoError(t, c.Close())
	names, _, _ = fixture.reg.Zoo().Children(t.Context(), "/dubbo/a.B/consumers")
	if len(names) > 0 {
		t.Errorf("%q was not deleted", names)
	}
}
