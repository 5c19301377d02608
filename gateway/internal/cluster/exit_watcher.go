package cluster

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/usherlb/usher/gateway/internal/netio"
	"github.com/usherlb/usher/gateway/internal/stream"
	"github.com/usherlb/usher/loadreport"
)

// exitPollInterval is how often a provider that has keep-alive disabled is assumed to have exited, and so is verified again.
const exitPollInterval = time.Second

// exitWatcher holds an idle HTTP/1.1 connection to a provider, so that the provider's exit is
// detected without traffic, before another process that binds its port receives a request.
type exitWatcher struct {
	// exited is closed when the connection has ended.
	exited chan struct{}
	cancel context.CancelFunc
}

// startExitWatcher dials the endpoint. The caller must close the result.
func (s *Subchannel) startExitWatcher(ctx context.Context) (*exitWatcher, error) {
	dialCtx, cancelDial := context.WithTimeout(ctx, s.cluster.connManager.Limits.ConnectTimeout)
	defer cancelDial()
	conn, err := s.dialHTTP1(dialCtx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	w := &exitWatcher{exited: make(chan struct{}), cancel: cancel}
	go func() {
		defer close(w.exited)
		defer netio.CloseNow(conn)
		stop := context.AfterFunc(ctx, func() { netio.CloseNow(conn) })
		defer stop()
		waitForClose(ctx, conn, s.defaultAuthority)
	}()
	return w, nil
}

// waitForClose sends one probe, so that the server's header timeout does not apply, and reads until conn ends.
func waitForClose(ctx context.Context, conn net.Conn, authority string) {
	if _, err := io.WriteString(conn, "GET "+loadreport.ProbeMethod+" HTTP/1.1\r\nHost: "+authority+"\r\n\r\n"); err != nil {
		return
	}
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, stream.MaxHeaderBytes)), nil)
	if err != nil {
		return
	}
	_ = response.Body.Close()
	if response.Close {
		sleep(ctx, exitPollInterval)
		return
	}
	_, _ = io.Copy(io.Discard, conn)
}

func (w *exitWatcher) close() {
	w.cancel()
	<-w.exited
}
