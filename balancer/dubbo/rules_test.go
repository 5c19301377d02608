package dubbo_test

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/url"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

const (
	greeter  = "greeter.Greeter"
	sayHello = "/greeter.Greeter/SayHello"
)

// recording is the content of testdata/java_consumer.yaml.
type recording struct {
	Providers []struct {
		Host, Port, Application string
		Parameters              map[string]string
	}
	Cases []struct {
		Name  string
		Rules map[string]string
		Calls []recordedCall
	}
}

type recordedCall struct {
	Method  string
	Headers map[string]string
	Ports   []string
}

// compareCalls returns nil if exactly the servers named by call.Ports receive such calls.
func compareCalls(t *testing.T, conn *grpc.ClientConn, call recordedCall) error {
	const minCalls, maxCalls = 30, 500
	ctx := metadata.NewOutgoingContext(t.Context(), metadata.New(call.Headers))
	reached := map[string]bool{}
	for i := 0; i < minCalls || i < maxCalls && len(reached) < len(call.Ports); i++ {
		name, err := invoke(ctx, conn, "/"+greeter+"/"+call.Method)
		if len(call.Ports) == 0 && status.Code(err) == codes.Unavailable {
			continue
		}
		if !slices.Contains(call.Ports, name) {
			return fmt.Errorf("%+v reached %q with error %w", call, name, err)
		}
		reached[name] = true
	}
	if len(reached) < len(call.Ports) {
		return fmt.Errorf("%+v reached only %v", call, slices.Sorted(maps.Keys(reached)))
	}
	return nil
}

// startRecordedProviders returns a replacer that rewrites a rule to their addresses, whose ports keep the recorded order.
func startRecordedProviders(t *testing.T, reg *registry.Client, recorded *recording) *strings.Replacer {
	var listeners []net.Listener
	for range recorded.Providers {
		listeners = append(listeners, listenOnLoopback(t))
	}
	getPort := func(listener net.Listener) int { return listener.Addr().(*net.TCPAddr).Port }
	slices.SortFunc(listeners, func(a, b net.Listener) int { return cmp.Compare(getPort(a), getPort(b)) })
	replacements := []string{"10.77.", "127.0."}
	for i, p := range recorded.Providers {
		replacements = append(replacements, p.Port, strconv.Itoa(getPort(listeners[i])))
	}
	replacer := strings.NewReplacer(replacements...)
	for i, p := range recorded.Providers {
		listener := listeners[i]
		if address := replacer.Replace(p.Host + ":" + p.Port); address != listener.Addr().String() {
			var err error
			listener, err = net.Listen("tcp", address)
			testutil.RequireNoError(t, err)
		}
		startServer(t, listener, p.Port)
		providerURL := "tri://" + p.Host + ":" + p.Port + "/" + greeter + "?version=1.0.0&application=" + p.Application
		for key, value := range p.Parameters {
			providerURL += "&" + key + "=" + value
		}
		createProviderNode(t, reg, greeter, replacer.Replace(providerURL))
	}
	return replacer
}

func TestRulesSelectTheProvidersThatAJavaConsumerCalls(t *testing.T) {
	testutil.SkipIfShort(t)
	if runtime.GOOS != "linux" {
		t.Skip("a provider needs the address 127.0.0.2")
	}
	t.Setenv("DUBBO_IP_TO_REGISTRY", "127.0.0.1")
	data, err := os.ReadFile("testdata/java_consumer.yaml")
	testutil.RequireNoError(t, err)
	var recorded recording
	testutil.RequireNoError(t, yaml.Unmarshal(data, &recorded))
	reg := connectRegistry(t, zootest.Start(t))
	replacer := startRecordedProviders(t, reg, &recorded)

	for _, c := range recorded.Cases {
		t.Run(c.Name, func(t *testing.T) {
			for name, text := range c.Rules {
				createNode(t, reg, ruleRoot+name, replacer.Replace(text))
				defer func() { testutil.RequireNoError(t, reg.Zoo().Delete(t.Context(), ruleRoot+name, zoo.AnyVersion)) }()
			}
			// New consumers have the rules in their first view, so a rule without effect is tested too.
			consumerRegistry := connectRegistry(t, reg.Zoo().Ensemble())
			service := gateway.Service{Name: greeter, Version: "1.0.0", Application: "front", Parameters: map[string]string{"region": "west"}}
			for consumer, conn := range map[string]*grpc.ClientConn{
				"plugin":  openPlugin(t, consumerRegistry, greeter+"?version=1.0.0&application=front&consumer.region=west"),
				"gateway": openGateway(t, consumerRegistry, service),
			} {
				for _, call := range c.Calls {
					testutil.WaitUntilNoError(t, func() error {
						if err := compareCalls(t, conn, call); err != nil {
							return fmt.Errorf("%s: %w", consumer, err)
						}
						return nil
					})
				}
			}
		})
	}
}

func waitForServers(t *testing.T, conn *grpc.ClientConn, names ...string) {
	t.Helper()
	testutil.WaitUntilNoError(t, func() error { return compareCalls(t, conn, recordedCall{Method: "SayHello", Ports: names}) })
}

// startProviders starts a provider for each zone, named after it.
func startProviders(t *testing.T, reg *registry.Client, zones ...string) (servers []*grpc.Server) {
	for _, zone := range zones {
		listener := listenOnLoopback(t)
		servers = append(servers, startServer(t, listener, zone))
		createProviderNode(t, reg, greeter, fmt.Sprintf("tri://%s/%s?zone=%s", listener.Addr(), greeter, zone))
	}
	return servers
}

func TestConditionsApplyLiveAndFallBackFromUnreachableProviders(t *testing.T) {
	t.Parallel()
	reg := connectRegistry(t, zootest.Start(t))
	servers := startProviders(t, reg, "a", "b", "c")
	conn := openPlugin(t, reg, greeter)
	waitForServers(t, conn, "a", "b", "c")

	path := ruleRoot + greeter + "::.condition-router"
	setRule := func(text string) {
		_, err := reg.Zoo().Set(t.Context(), path, []byte(text), zoo.AnyVersion)
		testutil.RequireNoError(t, err)
	}
	createNode(t, reg, path, "\ufeffconditions:\r\n- '=> zone != c'\r\n- 'method = Say* => zone = a'\r\n")
	waitForServers(t, conn, "a")
	servers[0].Stop()
	waitForServers(t, conn, "b")
	setRule("force: true\nconditions: ['=> zone = a']")
	waitForServers(t, conn)
	setRule("conditions: ['application = usher =>']")
	testutil.WaitUntilNoError(t, func() error {
		if _, err := invoke(t.Context(), conn, sayHello); !strings.Contains(fmt.Sprint(err), "::.condition-router conditions[0]") {
			return fmt.Errorf("error %w does not name the rule", err)
		}
		return nil
	})
	setRule("enabled: false\nconditions: ['=>']")
	waitForServers(t, conn, "b", "c")

	legacy := "route://0.0.0.0/" + greeter + "?category=routers&router=condition&rule=" + url.QueryEscape("=> zone = c")
	createNode(t, reg, "/dubbo/"+greeter+"/routers/"+url.QueryEscape(legacy), "")
	waitForServers(t, conn, "c")
}

func TestRulesSurviveInASnapshot(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	proxy := zootest.NewProxy(t, zootest.Start(t))
	stateDirectory := registry.WithStateDir(t.TempDir())
	reg := connectRegistry(t, proxy.Addr(), stateDirectory)
	startProviders(t, reg, "a", "b")
	createNode(t, reg, ruleRoot+greeter+"::.condition-router", "conditions: ['method=SayHello => zone=b']")
	conn := openPlugin(t, reg, greeter)
	waitForServers(t, conn, "b")
	testutil.RequireNoError(t, conn.Close())
	testutil.RequireNoError(t, reg.Close())

	proxy.Partition()
	waitForServers(t, openPlugin(t, connectRegistry(t, proxy.Addr(), stateDirectory), greeter), "b")
}
