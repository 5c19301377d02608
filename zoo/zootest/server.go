package zootest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"sync"
	"testing"

	"github.com/usherlb/usher/zoo/embedded"
)

// Server is a server that belongs to one test, which may stop and restart it.
// Call its methods from the test's goroutine.
type Server struct {
	t       testing.TB
	addr    string
	dataDir string
	stop    func() // nil while stopped
}

// StartServer starts a server that keeps its data on disk. With USHER_TEST_ZK it
// is Apache ZooKeeper in a JVM, loaded from USHER_TEST_ZK_CLASSPATH (by default
// Debian's /usr/share/java/zookeeper.jar).
func StartServer(t testing.TB) *Server {
	t.Helper()
	s := &Server{t: t, addr: FreeAddr(t), dataDir: t.TempDir()}
	t.Cleanup(s.Stop)
	s.Restart()
	return s
}

// Addr returns the server's host:port, which restarts do not change.
func (s *Server) Addr() string { return s.addr }

// Stop stops the server, if it is running, and keeps its nodes and sessions.
func (s *Server) Stop() {
	if s.stop != nil {
		s.stop()
		s.stop = nil
	}
}

// Restart stops the server if it is running, and starts it with the data that it had.
func (s *Server) Restart() {
	s.t.Helper()
	s.Stop()
	if getExternalServer() != "" {
		node := startApache(s.t, standaloneMain, s.addr, s.dataDir, "")
		s.stop = node.kill
		node.waitUntilServing(s.t)
	} else {
		s.stop = runEmbedded(s.t, listenTCP(s.t, s.addr), s.dataDir)
	}
}

// Wipe restarts the server with no nodes and no sessions.
func (s *Server) Wipe() {
	s.t.Helper()
	s.Stop()
	s.dataDir = s.t.TempDir()
	s.Restart()
}

// reservedAddrs holds the addresses that FreeAddr has given to tests that are still running.
var reservedAddrs sync.Map

// FreeAddr returns a loopback address for a server that will be restarted. Its port is below the
// ephemeral port range, so no other socket gets it while the server is stopped.
func FreeAddr(t testing.TB) string {
	t.Helper()
	var err error
	for range 100 {
		addr := fmt.Sprintf("127.0.0.1:%d", 10000+rand.IntN(22000))
		_, taken := reservedAddrs.LoadOrStore(addr, nil)
		if taken {
			continue
		}
		t.Cleanup(func() { reservedAddrs.Delete(addr) })
		var lis net.Listener
		lis, err = net.Listen("tcp", addr)
		if err == nil {
			lis.Close()
			return addr
		}
	}
	t.Fatalf("zootest: no free port: %v", err)
	return ""
}

func runEmbedded(t testing.TB, lis net.Listener, dataDir string) (stop func()) {
	t.Helper()
	log := slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	srv, err := embedded.Open(embedded.Config{DataDir: dataDir, Logger: log})
	if err != nil {
		lis.Close()
		t.Fatalf("zootest: %v", err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error, 1)
	go func() { served <- srv.Serve(ctx, lis) }()
	return func() {
		cancel()
		if err := errors.Join(<-served, srv.Close()); err != nil {
			t.Errorf("zootest: %v", err)
		}
	}
}
