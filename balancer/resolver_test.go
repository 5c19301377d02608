package balancer_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/usherlb/usher/balancer"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

func isStatus(err error, code codes.Code, text string) bool {
	return status.Code(err) == code && strings.Contains(err.Error(), text)
}

func assertStatus(t *testing.T, err error, code codes.Code, text string) {
	t.Helper()
	if !isStatus(err, code, text) {
		t.Errorf("error = %v, expected %v with %q", err, code, text)
	}
}

func TestEveryWayOfDiallingBalances(t *testing.T) {
	c := newClusterAt(t, zootest.Start(t)+"/prod")
	t.Setenv("USHER_ZK", c.servers)
	backends := c.startBackends(300, 0, 300)
	host, _, _ := strings.Cut(c.servers, "/")
	for name, client := range map[string]*client{
		"NewClient": dial(t, c.servers),
		"USHER_ZK":  dialURL(t, "zk:///orders"),
		"URL":       dialURL(t, "zk://"+c.servers+"/orders"),
		"URL list":  dialURL(t, "zk://"+host+","+c.servers+"/orders"),
	} {
		client.waitForPreference(backends[1])
		if actual := backends[1].authority.Load(); actual != "orders" {
			t.Errorf("%s: authority is %q", name, actual)
		}
	}
	testutil.WaitUntil(t, "every client has connected to every backend", func() bool {
		return backends[0].open.Load() == 4 && backends[2].open.Load() == 4
	})
}

// Go reads the proxy environment variables once, so this test needs a new process.
func TestProxyVariableIsIgnored(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	proxy := httptest.NewServer(http.NotFoundHandler())
	defer proxy.Close()
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^(TestEveryWayOfDiallingBalances|TestDefaultServiceConfigApplies)$")
	cmd.Env = append(os.Environ(), "HTTPS_PROXY="+proxy.URL, "NO_PROXY=", "no_proxy=")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestURLsShareOneSessionUntilTheLastCloses(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	backend := c.startBackends(0)[0]
	proxy := zootest.NewProxy(t, c.servers)
	target := "zk://" + proxy.Addr() + "/orders"
	first := dialURL(t, target)
	first.waitForBackend(backend)

	// Only a client that shares the first one's view can find the backend now.
	proxy.Partition()
	second := dialURL(t, target)
	testutil.Must(second.call(testutil.Timeout))
	proxy.Heal()

	testutil.RequireNoError(t, first.conn.Close())
	second.waitForBackend(c.startBackends(0)[0])
	testutil.RequireNoError(t, second.conn.Close())
	dialURL(t, target).waitForBackend(backend)
}

func TestBadTargets(t *testing.T) {
	servers := zootest.Start(t)
	t.Setenv("USHER_ZK", servers)
	for target, expected := range map[string]string{
		"zk://orders":                           "names no service",
		"zk:orders":                             "names no service",
		"zk:///orders/":                         "names no service",
		"zk:///prod/orders":                     "a chroot requires a server list",
		"zk:///orders?v=1&v=2":                  "more than once",
		"zk:///two%20words":                     "service name",
		"zk://me:secret@" + servers + "/orders": "user or password",
		"zk://127.0.0.1:99999/orders":           "port",
	} {
		_, err := dialURL(t, target).call(testutil.Timeout)
		assertStatus(t, err, codes.Unavailable, expected)
		if err != nil && strings.Contains(err.Error(), "secret") {
			t.Errorf("%v shows the password", err)
		}
	}
	if _, err := balancer.NewClient(connectRegistry(t, servers), "a/b", plaintext); err == nil || !strings.Contains(err.Error(), `"a/b"`) {
		t.Errorf("NewClient error = %v", err)
	}
}

func TestCallWaitsForTheFirstView(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.startBackends(0)
	proxy := zootest.NewProxy(t, c.servers)
	proxy.Partition()
	client := dial(t, proxy.Addr())
	result := make(chan error, 1)
	go func() {
		_, err := client.call(testutil.Timeout)
		result <- err
	}()
	// A stalled machine can miss the moment before a deadline.
	testutil.WaitUntil(t, "a short call names the cause", func() bool {
		_, err := client.call(500 * time.Millisecond)
		return isStatus(err, codes.Unavailable, "is unreachable")
	})
	proxy.Heal()
	if err := <-result; err != nil {
		t.Fatal(err)
	}
}

func TestCallWithoutDeadlineEndsWhenZooKeeperIsDown(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	server := zootest.StartServer(t)
	server.Stop()
	client := dialURL(t, "zk://"+server.Addr()+"/orders")
	ctx, cancel := context.WithCancel(t.Context())
	defer time.AfterFunc(testutil.Timeout, cancel).Stop()
	expected := "ZooKeeper at " + server.Addr() + " is unreachable"
	_, err := client.UnaryCall(ctx, &testpb.SimpleRequest{})
	assertStatus(t, err, codes.Unavailable, expected)
	_, err = client.call(time.Second, grpc.WaitForReady(true))
	assertStatus(t, err, codes.DeadlineExceeded, expected)

	server.Restart()
	client.waitForBackend(newClusterAt(t, server.Addr()).startBackends(0)[0])
}

func TestLastViewOutlivesZooKeeperAndTheRegistry(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	server := zootest.StartServer(t)
	reg := connectRegistry(t, server.Addr())
	c := &cluster{t: t, zk: reg.Zoo()}
	backend := c.startBackends(0)[0]
	client := newClient(t, testutil.Must(balancer.NewClient(reg, "orders", plaintext)))
	unused := newClient(t, testutil.Must(balancer.NewClient(reg, "orders", plaintext)))
	client.waitForBackend(backend)

	server.Stop()
	testutil.WaitUntil(t, "the client notices", func() bool {
		s, _ := reg.Zoo().Status()
		return s.State != zoo.Connected
	})
	client.measureShare(backend, 2, 50)
	_ = reg.Close()
	client.measureShare(backend, 2, 50)
	_, err := unused.call(testutil.Timeout)
	assertStatus(t, err, codes.Unavailable, "closed")
}

func TestServiceIsFoundWheneverItAppears(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	client := dial(t, c.servers)
	for range 3 {
		testutil.WaitUntil(t, "calls fail because there is no instance", func() bool {
			_, err := client.call(testutil.Timeout)
			return isStatus(err, codes.Unavailable, `no instance of service "orders" is registered`)
		})
		backend := c.startBackends(0)[0]
		if actual := testutil.Must(client.call(testutil.Timeout, grpc.WaitForReady(true))); actual != backend.address {
			t.Fatalf("%s answered, expected %s", actual, backend.address)
		}
		c.deleteTree("/servers")
		backend.server.Stop() // Otherwise it would be retained as a stale endpoint.
	}
}

func TestOnlyGRPCInstancesAreDialled(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	web := startBackend(t)
	c.addInstance(registry.Instance{Address: web.address, Protocol: registry.ProtocolH2C})
	client := dial(t, c.servers)
	_, err := client.call(testutil.Timeout)
	assertStatus(t, err, codes.Unavailable, `no instance of service "orders" matches this protocol`)
	client.waitForBackend(c.startBackends(0)[0])
	if n := web.accepted.Load(); n != 0 {
		t.Errorf("the h2c instance received %d connections", n)
	}
}

func TestDefaultServiceConfigApplies(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	backends := c.startBackends(300, 0)
	config := grpc.WithDefaultServiceConfig(`{
		"loadbalancingconfig": [{"round_robin": {}}],
		"methodConfig": [{"name": [{"service": "grpc.testing.TestService", "method": "EmptyCall"}], "retryPolicy": {
			"maxAttempts": 3, "initialBackoff": "0.001s", "maxBackoff": "0.001s", "backoffMultiplier": 1,
			"retryableStatusCodes": ["UNIMPLEMENTED"]
		}}]
	}`)
	byURL := newClient(t, testutil.Must(grpc.NewClient("zk://"+c.servers+"/orders", plaintext, config)))
	for name, client := range map[string]*client{"NewClient": dial(t, c.servers, config), "URL": byURL} {
		client.waitForPreference(backends[1])
		if _, err := client.EmptyCall(testutil.NewContext(t, testutil.Timeout), &testpb.Empty{}); !isStatus(err, codes.Unimplemented, "3 attempts") {
			t.Errorf("%s: the call ended with %v", name, err)
		}
	}
}

func TestCustomServiceConfig(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	backends := c.startBackends(300, 0)
	dialWithConfig := func(config string) *client {
		return dial(t, c.servers, grpc.WithDisableServiceConfig(), grpc.WithDefaultServiceConfig(config))
	}
	dialWithConfig(`{"loadBalancingConfig":[{"` + balancer.Name + `":{}}]}`).waitForPreference(backends[1])
	dial(t, c.servers, grpc.WithDisableServiceConfig()).waitForPreference(backends[1])
	roundRobin := dialWithConfig(`{"loadBalancingConfig":[{"round_robin":{}}]}`)
	testutil.WaitUntil(t, "calls alternate", func() bool { return roundRobin.measureShare(backends[0], 1, 20) == 0.5 })
}

func TestBuiltinPoliciesWaitForTheFirstView(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	c := newCluster(t)
	backend := c.startBackends(0)[0]
	proxy := zootest.NewProxy(t, c.servers)
	proxy.Partition()
	client := dial(t, proxy.Addr(), grpc.WithDisableServiceConfig(), grpc.WithDefaultServiceConfig(`{"loadBalancingConfig":[{"round_robin":{}}]}`))
	if _, err := client.call(500 * time.Millisecond); status.Code(err) != codes.DeadlineExceeded {
		t.Errorf("without a view, a call ended with %v", err)
	}
	proxy.Heal()
	client.waitForBackend(backend)
}
