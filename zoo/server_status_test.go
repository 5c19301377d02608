package zoo

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/zootest"
)

// startSrvrServer returns the address of a server that sends response to srvr, and closes the
// connection on any other input.
func startSrvrServer(t *testing.T, tlsConfig *tls.Config, response string) string {
	lis, err := net.Listen("tcp", "127.0.0.1:0")
	testutil.RequireNoError(t, err)
	if tlsConfig != nil {
		lis = tls.NewListener(lis, tlsConfig)
	}
	var serving sync.WaitGroup
	serving.Go(func() {
		for conn, err := lis.Accept(); err == nil; conn, err = lis.Accept() {
			var word [4]byte
			_, _ = io.ReadFull(conn, word[:])
			if string(word[:]) == "srvr" {
				_, _ = io.WriteString(conn, response)
			}
			_ = conn.Close()
		}
	})
	t.Cleanup(func() {
		_ = lis.Close()
		serving.Wait()
	})
	return lis.Addr().String()
}

func TestMembersReportsRoleOrError(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	expected := map[string]string{zootest.StartServer(t).Addr(): "standalone"}
	for response, expectedText := range map[string]string{
		"Zxid: 0x1\r\nMode: leader\r\n":                               "leader",
		"This ZooKeeper instance is not currently serving requests\n": "no quorum",
		"srvr is not executed because it is not in the whitelist.\n":  "4lw.commands.whitelist",
		"Mode: \x1b[2J\n": "invalid ZooKeeper response",
		"":                "closed the connection",
	} {
		expected[startSrvrServer(t, nil, response)] = expectedText
	}
	var servers string
	for server := range expected {
		servers += server + ","
	}
	members := openClient(t, servers, 0).Members(t.Context())
	if len(members) != len(expected) {
		t.Fatalf("actual %+v", members)
	}
	for _, m := range members {
		if expectedText := expected[m.Address]; m.Err == nil && m.Role != expectedText || m.Err != nil && !strings.Contains(m.Err.Error(), expectedText) {
			t.Errorf("actual %+v, expected %q", m, expectedText)
		}
	}
}

func TestMembersEndsWithItsContext(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	testutil.RequireNoError(t, err)
	c := openClient(t, silent.Addr().String(), 0)
	defer silent.Close()
	ctx, cancel := context.WithCancel(t.Context())
	defer time.AfterFunc(50*time.Millisecond, cancel).Stop()
	if m := c.Members(ctx)[0]; !errors.Is(m.Err, context.Canceled) {
		t.Errorf("actual %+v", m)
	}
}

func TestMembersUsesTLS(t *testing.T) {
	t.Parallel()
	issuer := httptest.NewTLSServer(nil)
	issuer.Close()
	roots := x509.NewCertPool()
	roots.AddCert(issuer.Certificate())
	c, err := Connect(startSrvrServer(t, issuer.TLS, "Mode: follower\n"), Config{TLS: &tls.Config{RootCAs: roots}})
	testutil.RequireNoError(t, err)
	defer c.Close()
	if m := c.Members(t.Context())[0]; m.Role != "follower" {
		t.Errorf("actual %+v", m)
	}
}
