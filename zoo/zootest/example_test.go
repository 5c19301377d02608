package zootest_test

import (
	"fmt"
	"testing"

	"github.com/usherlb/usher/zoo/zootest"
)

var t *testing.T // represents the test's own t

func ExampleStart() {
	servers := zootest.Start(t)
	fmt.Println("connect the code under test to", servers)
}

func ExampleStartServer() {
	srv := zootest.StartServer(t)
	fmt.Println("connect the code under test to", srv.Addr())
	srv.Stop()    // an outage
	srv.Restart() // nodes and sessions are back
}

func ExampleNewProxy() {
	proxy := zootest.NewProxy(t, zootest.Start(t))
	fmt.Println("connect the code under test to", proxy.Addr())
	proxy.DropReply(func(op int32, _ string) bool { return op == zootest.OpCreate })
	// The next create takes effect, but its caller sees only a lost connection.
}

func ExampleStartEnsemble() {
	ensemble := zootest.StartEnsemble(t)
	fmt.Println("connect the code under test to", ensemble.Addr())
	ensemble.Kill(ensemble.Leader()) // the other two elect a leader
	ensemble.Kill(ensemble.Leader()) // the last has no quorum
	ensemble.Restart()
}
