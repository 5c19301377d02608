package gateway_test

import (
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
)

// newConnectionAuthHandler authenticates a connection by a two-step handshake, and responds with the connection's user.
func newConnectionAuthHandler() http.HandlerFunc {
	var challenged, users sync.Map // by the connection's remote address
	return func(w http.ResponseWriter, r *http.Request) {
		_, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		_, hasChallenge := challenged.Load(r.RemoteAddr)
		switch {
		case token == "hello":
			challenged.Store(r.RemoteAddr, true)
		case token != "" && hasChallenge:
			users.Store(r.RemoteAddr, token)
		}
		if user, authenticated := users.Load(r.RemoteAddr); authenticated {
			_, _ = io.WriteString(w, user.(string))
		} else {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}
}

func TestAuthenticatedUpstreamConnectionBelongsToItsClient(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	for _, upstream := range []string{protocolHTTP11, protocolH2C} {
		for downstream, scheme := range map[string]string{protocolHTTP11: "NTLM", protocolH2C: "negotiate"} {
			t.Run(downstream+" to "+upstream, func(t *testing.T) {
				t.Parallel()
				fixture := startGateway(t, gateway.Config{})
				for range 3 {
					fixture.addHTTPBackend(upstream, newConnectionAuthHandler())
				}
				user := newHTTPClient(t, downstream, fixture.addr)
				authorize := func(token string) string {
					request := user.newRequest("GET", "/", nil)
					request.Header.Set("Authorization", scheme+" "+token)
					return summarizeResponse(user.RoundTrip(request))
				}
				assertOthersAreAnonymous := func() {
					t.Helper()
					for range 12 {
						assertText(t, newHTTPClient(t, protocolHTTP10, fixture.addr).fetch("GET", "/", ""), "401 ")
					}
				}

				assertText(t, authorize("hello"), "401 ")
				assertOthersAreAnonymous()
				assertText(t, authorize("alice"), "200 alice")
				assertOthersAreAnonymous()
				time.Sleep(300 * time.Millisecond) // longer than the maximum idle time of a shared connection that a POST reuses
				for range 8 {
					assertText(t, user.fetch("POST", "/", "body"), "200 alice")
				}
				user.RoundTripper.(*http.Transport).CloseIdleConnections()
				assertOthersAreAnonymous()
			})
		}
	}
}

func TestAuthenticatedUpstreamConnectionClosesWithItsClient(t *testing.T) {
	t.Parallel()
	fixture, closed := startGateway(t, gateway.Config{}), make(chan struct{})
	fixture.addRawHTTPBackend(func(c rawConn, _ string) bool {
		c.send(plainOK)
		_, _ = io.Copy(io.Discard, c.reader)
		close(closed)
		return false
	})
	conn := dialRawHTTP(t, fixture.addr)
	conn.send("GET / HTTP/1.1\r\nHost: a\r\nAuthorization: NTLM token\r\n\r\n")
	assertText(t, conn.readResponse(), "200 ok")
	_ = conn.Close()
	waitForValue(t, "the upstream connection closes", closed)
}
