package discovery

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/miekg/dns"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/zoo/zootest"
)

func startDNS(t *testing.T) (address string, reg *registry.Client) {
	testutil.SkipIfShort(t)
	t.Parallel()
	zk, address := zootest.Start(t), zootest.FreeAddr(t)
	startUsher(t, "dns", "--zk", zk, "--listen", address, "--state-dir", t.TempDir())
	return address, connectRegistry(t, zk)
}

// startWebServer starts an instance of "web" that responds with its address.
func startWebServer(t *testing.T, reg *registry.Client) (address string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Context().Value(http.LocalAddrContextKey))
	}))
	t.Cleanup(server.Close)
	address = server.Listener.Addr().String()
	registerInstance(t, reg, registry.Instance{Service: "web", Protocol: registry.ProtocolHTTP, Address: address})
	return address
}

func TestDNSAnswers(t *testing.T) {
	address, reg := startDNS(t)
	startWebServer(t, reg)
	for _, network := range []string{"udp", "tcp"} {
		for _, test := range []struct {
			name               string
			queryType          uint16
			rcode, answerCount int
		}{
			{"web.service.usher.", dns.TypeA, dns.RcodeSuccess, 1},
			{"WeB.Service.Usher.", dns.TypeSRV, dns.RcodeSuccess, 1},
			{"_web._tcp.service.usher.", dns.TypeSRV, dns.RcodeSuccess, 1},
			{"web.service.usher.", dns.TypeAAAA, dns.RcodeSuccess, 0},
			{"7f000001.addr.usher.", dns.TypeA, dns.RcodeSuccess, 1},
			{`a\@b.service.usher.`, dns.TypeA, dns.RcodeNameError, 0},
			{"web.example.", dns.TypeA, dns.RcodeRefused, 0},
		} {
			testutil.WaitUntilNoError(t, func() error {
				reply, _, err := (&dns.Client{Net: network}).Exchange(new(dns.Msg).SetQuestion(test.name, test.queryType), address)
				if err == nil && (reply.Rcode != test.rcode || len(reply.Answer) != test.answerCount || reply.RecursionAvailable) {
					err = fmt.Errorf("expected %+v over %s, got:\n%v", test, network, reply)
				}
				return err
			})
		}
	}
}

func TestHAProxyFollowsService(t *testing.T) {
	zootest.Need(t, "/usr/sbin/haproxy")
	address, reg := startDNS(t)
	first := startWebServer(t, reg)
	frontend, configFile := zootest.FreeAddr(t), filepath.Join(t.TempDir(), "haproxy.cfg")
	testutil.RequireNoError(t, os.WriteFile(configFile, fmt.Appendf(nil, `resolvers usher
  nameserver usher %s
  accepted_payload_size 8192
listen web
  mode http
  bind %s
  timeout connect 5s
  timeout client 30s
  timeout server 30s
  server-template web 10 _web._tcp.service.usher resolvers usher init-addr none resolve-opts allow-dup-ip
`, address, frontend), 0o600))
	startProcess(t, new(testutil.LogRecorder), nil, "/usr/sbin/haproxy", "-db", "-f", configFile)
	waitForResponses := func(expected string, consecutiveCount int) {
		testutil.WaitUntilNoError(t, func() error {
			for range consecutiveCount {
				response, err := http.Get("http://" + frontend)
				if err != nil {
					return err
				}
				body, _ := io.ReadAll(response.Body)
				response.Body.Close()
				if string(body) != expected {
					return fmt.Errorf("HAProxy responded %q, expected %q", body, expected)
				}
			}
			return nil
		})
	}
	waitForResponses(first, 1)
	second := startWebServer(t, reg)
	waitForResponses(second, 1)
	updateSettings(t, reg, "web", func(s *registry.Settings) { s.Drain(first) })
	waitForResponses(second, 10)
}
