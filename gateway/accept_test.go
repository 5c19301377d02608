package gateway_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/zoo/zootest"
)

// failingListener returns each of errs from Accept once, and then accepts connections.
type failingListener struct {
	net.Listener
	errs []syscall.Errno
}

func (l *failingListener) Accept() (net.Conn, error) {
	if len(l.errs) == 0 {
		return l.Listener.Accept()
	}
	errno := l.errs[0]
	l.errs = l.errs[1:]
	return nil, &net.OpError{Op: "accept", Err: os.NewSyscallError("accept", errno)}
}

func TestTemporaryAcceptErrorsAreRetried(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	reg := testutil.Must(registry.Connect(t.Context(), zootest.Start(t), registry.WithLogger(discardLogger)))
	defer reg.Close()
	lis := &failingListener{listenLoopback(t), []syscall.Errno{syscall.EMFILE, syscall.ENFILE, syscall.ENOBUFS, syscall.ENOMEM, syscall.ENETDOWN}}
	ctx, cancel := context.WithCancel(t.Context())
	served := make(chan error, 1)
	go func() { served <- testutil.Must(gateway.New(reg, gateway.Config{})).Serve(ctx, lis) }()
	assertPrefix(t, newHTTPClient(t, protocolHTTP11, lis.Addr().String()).fetch("GET", "/", ""), "404")
	cancel()
	if err := <-served; err != nil {
		t.Errorf("Serve: %v", err)
	}
}

func TestUnfinishedTLSHandshakesAreCharged(t *testing.T) {
	t.Parallel()
	const budget = 1 << 20
	fixture := startGateway(t, gateway.Config{TLS: newHTTPTestTLS(t), Limits: gateway.Limits{BufferBytes: budget, HeadTimeout: time.Hour}})
	// Three full records of a ClientHello that announces 65,000 bytes.
	const recordHeader, recordSize = "\x16\x03\x01\x40\x00", 16 << 10
	padding := strings.Repeat("\x00", recordSize)
	hello := fmt.Sprint(recordHeader, "\x01\x00\xfd\xe8", padding[4:], recordHeader, padding, recordHeader, padding)
	closed := make(chan struct{}, 20)
	for range cap(closed) {
		conn := dialAndSend(t, fixture.addr, hello)
		go func() {
			_, _ = io.Copy(io.Discard, conn)
			closed <- struct{}{}
		}()
	}
	select {
	case <-closed:
	case <-time.After(30 * time.Second):
		t.Fatal("no handshake was refused")
	}
	if bufferedBytes := fixture.gw.Stats().BufferedBytes; bufferedBytes > budget {
		t.Errorf("%d bytes are charged, expected at most %d", bufferedBytes, budget)
	}
}
