package zootest_test

import (
	"net"
	"testing"
	"time"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestRestartWaitsForBrieflyBoundPort(t *testing.T) {
	server := zootest.StartServer(t)
	server.Stop()
	listener := testutil.Must(net.Listen("tcp", server.Addr()))
	time.AfterFunc(50*time.Millisecond, func() { listener.Close() })
	server.Restart()
}
