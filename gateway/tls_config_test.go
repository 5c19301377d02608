package gateway_test

import (
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo"
)

func TestInvalidPEMBlockErrorContainsItsIndex(t *testing.T) {
	t.Parallel()
	ca := newTestCA(t)
	issued := ca.issueCertificate("a.test")
	leaf, root := string(testutil.Must(os.ReadFile(issued.Cert))), string(testutil.Must(os.ReadFile(ca.file)))
	invalidDER := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: []byte("text")}))
	for name, tt := range map[string]struct{ chain, expected string }{
		"no final newline":  {leaf + strings.TrimSpace(root) + root, "block 2"},
		"truncated":         {leaf + root[:100], "block 2"},
		"invalid base64":    {leaf + root + root[:40] + "!" + root[41:], "block 3"},
		"invalid DER":       {leaf + invalidDER, "block 2"},
		"indented":          {leaf + " " + root, "block 2"},
		"no BEGIN line":     {leaf + root[28:] + root, "block 2"},
		"comments and CRLF": {strings.ReplaceAll("\ufeffsubject=a\n"+leaf+"\n# root\n"+strings.TrimSpace(root), "\n", "\r\n"), ""},
		"concatenated BOMs": {"\ufeff" + leaf + "\ufeff" + root, ""},
		"with its key":      {leaf + string(testutil.Must(os.ReadFile(issued.Key))), ""},
	} {
		path := filepath.Join(t.TempDir(), "chain.pem")
		testutil.RequireNoError(t, os.WriteFile(path, []byte(tt.chain), 0o600))
		for _, cfg := range []gateway.Config{
			{TLS: newServerTLS(gateway.Certificate{Cert: path, Key: issued.Key})},
			{Services: map[string]gateway.Service{"a": {TLS: &gateway.BackendTLS{CA: path}}}},
		} {
			err := cfg.Validate()
			if (err == nil) != (tt.expected == "") || err != nil && !strings.Contains(err.Error(), tt.expected) {
				t.Errorf("%s: error = %v, expected %q", name, err, tt.expected)
			}
		}
	}
}

func TestSpringInstanceIsCalledAtItsSSLPort(t *testing.T) {
	t.Parallel()
	ca := newTestCA(t)
	_, plainPort, _ := net.SplitHostPort(startTestServer(t, newNamedHandler("plain"), nil))
	_, sslPort, _ := net.SplitHostPort(startTestServer(t, newNamedHandler("ssl"), &tls.Config{Certificates: loadKeyPair(ca.issueCertificate("shop"))}))
	fixture := startGateway(t, gateway.Config{
		Routes: []gateway.Route{{Prefix: "/plain", Service: "plain"}, {Prefix: "/ssl", Service: "ssl"}},
		Services: map[string]gateway.Service{
			"plain": {Layout: "curator", Name: "shop"},
			"ssl":   {Layout: "curator", Name: "shop", TLS: &gateway.BackendTLS{CA: ca.file}},
		},
	})
	document := fmt.Appendf(nil, `{"address":"127.0.0.1","port":%s,"sslPort":%s,
		"payload":{"@class":"org.springframework.cloud.zookeeper.discovery.ZookeeperInstance"}}`, plainPort, sslPort)
	testutil.Must(fixture.reg.Zoo().Create(newContext(t), "/services/shop/one", document, zoo.Ephemeral, zoo.WithParents()))
	for _, service := range []string{"plain", "ssl"} {
		testutil.WaitUntil(t, service+" has an instance", func() bool {
			view, _ := fixture.gw.EndpointStatuses(service)
			return view != nil && len(view.Instances) > 0
		})
		assertResponsePrefix(fixture, "any", "/"+service, "200 "+service)
	}
}
