package provider

import (
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestStatsFollowTheServer(t *testing.T) {
	t.Parallel()
	p := newProvider(connectRegistry(t, zootest.Start(t)))
	if actual := p.Stats(); actual != (Stats{Service: service}) {
		t.Errorf("before serving: %+v", actual)
	}
	s := startServer(t, p, listenOnLoopback())
	blocked := []<-chan error{s.startBlockingCall(t.Context()), s.startBlockingCall(t.Context())}
	stream := testutil.Must(s.client.FullDuplexCall(t.Context()))
	s.waitForLoad(t, 3)
	s.call(t, codes.OK)
	s.call(t, codes.Internal)
	if actual := p.Stats(); !actual.Serving || actual.Calls != 2 || actual.Streams != 1 || actual.Connections != 1 || actual.Latency <= 0 || actual.ErrorRate <= 0 {
		t.Errorf("under load: %+v", actual)
	}

	s.cancel()
	testutil.WaitUntil(t, "the draining server is not serving", func() bool { return !p.Stats().Serving })
	close(s.release)
	testutil.RequireNoError(t, stream.CloseSend())
	for _, result := range blocked {
		testutil.RequireNoError(t, <-result)
	}
	testutil.RequireNoError(t, s.waitForExit(t))
	if actual := p.Stats(); actual.Calls+actual.Streams+actual.Connections != 0 {
		t.Errorf("after the exit: %+v", actual)
	}
}
