package zoo

import (
	"context"
	"encoding/binary"
	"io"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/embedded"
)

// The test replaces the process's resolver, so it cannot run in parallel.
func TestReconnectsAfterDNSChange(t *testing.T) {
	oldHost, newHost := [4]byte{127, 0, 0, 1}, [4]byte{127, 0, 0, 2}
	oldListener, err := net.Listen("tcp", "127.0.0.1:0")
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { oldListener.Close() })
	_, port, _ := net.SplitHostPort(oldListener.Addr().String())
	newListener, err := net.Listen("tcp", "127.0.0.2:"+port)
	if err != nil {
		t.Skipf("this test needs a second loopback address: %v", err)
	}
	t.Cleanup(func() { newListener.Close() })
	var host atomic.Pointer[[4]byte]
	host.Store(&oldHost)
	installFakeResolver(t, "zk.usher.test.", &host)

	dataDir := t.TempDir()
	stop := startEmbeddedServer(t, oldListener, dataDir)
	r := &clientFixture{T: t, ctx: newTestContext(t), client: openClient(t, "gone.usher.test.:"+port+",zk.usher.test.:"+port, 0)}
	r.create(r.client, "/node", "kept", Persistent)

	stop()
	host.Store(&newHost)
	startEmbeddedServer(t, newListener, dataDir)
	if data, _, err := r.client.Get(r.ctx, "/node"); err != nil || string(data) != "kept" {
		t.Errorf("after the move: %q, %v", data, err)
	}
}

func startEmbeddedServer(t *testing.T, lis net.Listener, dataDir string) (stop func()) {
	srv, err := embedded.Open(embedded.Config{DataDir: dataDir, Logger: slog.New(slog.DiscardHandler)})
	testutil.RequireNoError(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error, 1)
	go func() { served <- srv.Serve(ctx, lis) }()
	stop = sync.OnceFunc(func() {
		cancel()
		testutil.RequireNoError(t, <-served)
		testutil.RequireNoError(t, srv.Close())
	})
	t.Cleanup(stop)
	return stop
}

// installFakeResolver serves the process's DNS queries in memory, and resolves only name.
func installFakeResolver(t *testing.T, name string, host *atomic.Pointer[[4]byte]) {
	original := net.DefaultResolver
	t.Cleanup(func() { net.DefaultResolver = original })
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go answerQuery(server, name, *host.Load())
		return client, nil
	}}
}

// answerQuery uses DNS's TCP framing. A failure appears as a failed lookup.
func answerQuery(conn net.Conn, name string, host [4]byte) {
	defer conn.Close()
	var size uint16
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return
	}
	var m dnsmessage.Message
	query, err := io.ReadAll(io.LimitReader(conn, int64(size)))
	if err == nil {
		err = m.Unpack(query)
	}
	if err != nil {
		return
	}
	m.Response, m.Authoritative = true, true
	if q := m.Questions[0]; q.Name.String() != name {
		m.RCode = dnsmessage.RCodeNameError
	} else if q.Type == dnsmessage.TypeA {
		m.Answers = []dnsmessage.Resource{{Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: &dnsmessage.AResource{A: host}}}
	}
	if response, err := m.Pack(); err == nil {
		_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(response))), response...))
	}
}
