package admin

import (
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

const tokenAdvice = "start the gateway with --admin-token-file FILE or with USHER_ADMIN_TOKEN set"

// contentSecurityPolicy restricts the page to same-origin resources, and forbids parsing strings as HTML.
const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// withSecurityHeaders disables caching, MIME sniffing and cross-origin reads of every response.
func withSecurityHeaders(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", contentSecurityPolicy)
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Referrer-Policy", "no-referrer")
		h.Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}

// authorizer checks read and write access. The token is accepted only in the Authorization
// header, which browsers never add automatically, so cross-site requests cannot carry it.
type authorizer struct {
	token      string
	tokenFile  string
	isLoopback bool // the listener can be reached only from this machine
}

func newAuthorizer(token string, listener net.Addr) authorizer {
	tcp, ok := listener.(*net.TCPAddr)
	return authorizer{token: strings.TrimSpace(token), isLoopback: ok && tcp.IP.IsLoopback()}
}

// requireRead accepts requests with the token and, on a loopback listener, those with a loopback Host.
func (a authorizer) requireRead(next http.Handler) http.Handler {
	return withAccessCheck(next, func(r *http.Request) error {
		if a.isLoopback && isLoopbackHost(r.Host) {
			return nil
		}
		return a.checkToken(r, "reading with a non-loopback listener or Host header")
	})
}

// requireWrite accepts only requests with the token.
func (a authorizer) requireWrite(next http.Handler) http.Handler {
	return withAccessCheck(next, func(r *http.Request) error { return a.checkToken(r, "a change") })
}

// requireProfiling accepts only requests with the token, since a profile reveals memory layout and costs CPU.
func (a authorizer) requireProfiling(next http.HandlerFunc) http.Handler {
	return withAccessCheck(next, func(r *http.Request) error { return a.checkToken(r, "profiling") })
}

// requireValidHost needs no token. On a loopback listener, it rejects requests with a non-loopback Host.
func (a authorizer) requireValidHost(next http.Handler) http.Handler {
	return withAccessCheck(next, func(r *http.Request) error {
		if a.isLoopback && !isLoopbackHost(r.Host) {
			return newHTTPError(http.StatusForbidden, "this listener is on loopback: the Host header must be localhost or a loopback address")
		}
		return nil
	})
}

func withAccessCheck(next http.Handler, check func(*http.Request) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		site := r.Header.Get("Sec-Fetch-Site")
		if (site == "cross-site" || site == "same-site") && r.Header.Get("Sec-Fetch-Dest") != "document" {
			writeError(w, newHTTPError(http.StatusForbidden, "requests from other sites are forbidden"))
		} else if err := check(r); err != nil {
			writeError(w, err)
		} else {
			next.ServeHTTP(w, r)
		}
	})
}

func (a authorizer) checkToken(r *http.Request, description string) error {
	if a.token == "" {
		return newHTTPError(http.StatusForbidden, "%s needs a token, and none is configured: %s", description, tokenAdvice)
	}
	scheme, clientToken, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return newHTTPError(http.StatusUnauthorized, `%s needs the admin token, as "Authorization: Bearer TOKEN"; %s`, description, a.describeTokenSource(r))
	}
	// Comparing fixed-length digests keeps the token's length out of the response time.
	actual, expected := sha256.Sum256([]byte(strings.TrimSpace(clientToken))), sha256.Sum256([]byte(a.token))
	if subtle.ConstantTimeCompare(actual[:], expected[:]) != 1 {
		return newHTTPError(http.StatusUnauthorized, "the admin token is wrong; %s", a.describeTokenSource(r))
	}
	return nil
}

// describeTokenSource tells an operator where the token is. Only a loopback client receives the file's path.
func (a authorizer) describeTokenSource(r *http.Request) string {
	if a.tokenFile != "" && a.isLoopback && isLoopbackHost(r.Host) {
		return "find it in the file " + a.tokenFile
	}
	return "find it in the gateway's --admin-token-file (admin_token_file) or its USHER_ADMIN_TOKEN, or in the link that usher demo prints"
}

// isLoopbackHost reports whether host, a Host header, is localhost or a loopback address.
// After DNS rebinding to 127.0.0.1, a browser still sends the other site's name.
func isLoopbackHost(host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	addr, err := netip.ParseAddr(name)
	return strings.EqualFold(name, "localhost") || err == nil && addr.IsLoopback()
}
