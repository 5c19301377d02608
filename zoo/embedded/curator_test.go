package embedded_test

import (
	"testing"

	"github.com/usherlb/usher/internal/javatest"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/embedded"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestCuratorCachesAndJavaReads(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	program := javatest.Compile(t, "testdata/CuratorClient.java")
	addr, _ := startEmbeddedServer(t, embedded.Config{})
	writer, proxy := connectClient(t, addr), zootest.NewProxy(t, addr)
	testutil.Must(writer.Create("/tree", []byte("root"), 0, openToAllACL))
	curator := program.Start(t, "CuratorClient", proxy.Addr())
	waitForResponse := func(command, expected string) {
		t.Helper()
		testutil.WaitUntil(t, command+" returns "+expected, func() bool { return curator.RoundTrip(command) == expected })
	}

	waitForResponse("cache", "/tree=root")
	curator.RoundTrip("register first")
	waitForResponse("instances", "first")
	testutil.Must(writer.Create("/tree/a", []byte("1"), 0, openToAllACL))
	testutil.Must(writer.Create("/tree/a/b", []byte("2"), 0, openToAllACL))
	waitForResponse("cache", "/tree/a/b=2 /tree/a=1 /tree=root")
	testutil.AssertEqual(t, "reads", curator.RoundTrip("read"), "[[/services/orders/first], [], 2, digest:app, 1, -101, [a]]")

	proxy.Cut()
	curator.RoundTrip("register second")
	waitForResponse("instances", "first second")
	testutil.RequireNoError(t, writer.Delete("/tree/a/b", -1))
	testutil.Must(writer.Set("/tree/a", []byte("3"), -1))
	waitForResponse("cache", "/tree/a=3 /tree=root")
}
