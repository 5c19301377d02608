package h1

import (
	"context"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/usherlb/usher/gateway/internal/netio"
	"github.com/usherlb/usher/gateway/internal/stream"
	"github.com/usherlb/usher/internal/testutil"
)

// resetHandler is a stream.Handler that sends the argument of OnReset on a channel.
type resetHandler struct {
	stream.Handler
	resets chan stream.ResetReason
}

func (s resetHandler) OnReset(reason stream.ResetReason) { s.resets <- reason }

func TestOnlyARemoteDialErrorSignalsLost(t *testing.T) {
	for errno, expectedLost := range map[syscall.Errno]bool{syscall.EMFILE: false, syscall.ECONNREFUSED: true} {
		manager := &netio.ConnManager{ShardCount: 1, Limits: netio.Limits{ConnectTimeout: time.Minute, MaxBufferBytes: 1 << 20}}
		transport := NewTransport(manager, func(context.Context) (net.Conn, error) {
			return nil, &net.OpError{Op: "dial", Err: os.NewSyscallError("socket", errno)}
		})
		handler := resetHandler{resets: make(chan stream.ResetReason, 1)}
		_, err := transport.Open(0, &stream.Headers{Method: "POST", Path: "/"}, true, handler)
		testutil.RequireNoError(t, err)
		reason := <-handler.resets
		if lost := len(transport.Lost()) > 0; lost != expectedLost || !reason.Unprocessed {
			t.Errorf("%v: lost is %t and Unprocessed is %t, expected %t and true", errno, lost, reason.Unprocessed, expectedLost)
		}
		manager.Close()
	}
}
