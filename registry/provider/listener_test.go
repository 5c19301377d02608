package provider

import (
	"net"
	"testing"

	"github.com/usherlb/usher/internal/testutil"
)

// opaqueListener hides the type of its connections, as TLS and cmux listeners do.
type opaqueListener struct{ net.Listener }

func (l opaqueListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return struct{ net.Conn }{conn}, err
}

func TestListenerCountsOpenConnectionsAndForgetsClosedOnes(t *testing.T) {
	for _, inner := range []net.Listener{listenOnLoopback(), opaqueListener{listenOnLoopback()}} {
		l := newListener(inner)
		for i := range 100 {
			client := testutil.Must(net.Dial("tcp", l.Addr().String()))
			conn := testutil.Must(l.Accept())
			if i >= 3 {
				conn.Close()
			}
			client.Close()
		}
		if kept := len(l.conns); kept > 16 {
			t.Errorf("%T: %d connections are tracked", inner, kept)
		}
		if actual := l.countConnections(); actual != 3 {
			t.Errorf("%T: %d connections are open, expected 3", inner, actual)
		}
		l.closeConnections()
		l.Close()
	}
}
