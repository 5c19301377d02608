package gateway_test

import (
	"io"
	"net"
	"net/http"
	"os/exec"
	"regexp"
	"testing"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestH2specPassesInStrictMode(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	zootest.Need(t, "h2spec")
	for name, flags := range map[string][]string{"plain": nil, "TLS": {"--tls", "--insecure"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			backend := startH2CBackend(t, func(w http.ResponseWriter, r *http.Request) {
				_, _ = io.Copy(io.Discard, r.Body)
				_, _ = io.WriteString(w, "a body for the tests of flow control")
			})
			fixture := startGatewayForH2C(t, backend, gateway.Config{TLS: newHTTPTestTLS(t)})
			host, port, _ := net.SplitHostPort(fixture.addr)
			args := append([]string{"--strict", "--host", host, "--port", port, "--timeout", "10"}, flags...)
			out, _ := exec.CommandContext(t.Context(), "h2spec", args...).CombinedOutput()

			passed := `146 tests, 146 passed, 0 skipped, 0 failed`
			if name == "plain" {
				// This port treats input without the preface as HTTP/1.1, and h2spec cannot parse the resulting 400.
				passed += `|(?s)Failures:.*Sends invalid connection preface.*146 tests, 145 passed, 0 skipped, 1 failed`
			}
			if !regexp.MustCompile(passed).Match(out) {
				t.Errorf("%s", out)
			}
		})
	}
}
