package gateway_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
)

// testCA is a certificate authority that writes the certificates it issues to files.
type testCA struct {
	t       testing.TB
	file    string
	roots   *x509.CertPool
	keyPair tls.Certificate
}

func newTestCA(t testing.TB) *testCA {
	ca := &testCA{t: t, roots: x509.NewCertPool()}
	files := ca.signTemplate(&x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
	ca.file, ca.keyPair = files.Cert, loadKeyPair(files)[0]
	ca.roots.AddCert(ca.keyPair.Leaf)
	return ca
}

// issueCertificate returns a server or client certificate for name, which is a host name or an IP address.
func (ca *testCA) issueCertificate(name string) gateway.Certificate {
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, URIs: []*url.URL{{Scheme: "spiffe", Host: "test", Path: "/id"}}}
	if ip := net.ParseIP(name); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{name}
	}
	return ca.signTemplate(template)
}

func (ca *testCA) signTemplate(template *x509.Certificate) gateway.Certificate {
	key := testutil.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	issuer := ca.keyPair
	if issuer.Leaf == nil {
		issuer = tls.Certificate{Leaf: template, PrivateKey: key}
	}
	dir := ca.t.TempDir()
	write := func(name, kind string, der []byte) string {
		path := filepath.Join(dir, name)
		testutil.RequireNoError(ca.t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		return path
	}
	return gateway.Certificate{
		Cert: write("cert.pem", "CERTIFICATE", testutil.Must(x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey))),
		Key:  write("key.pem", "PRIVATE KEY", testutil.Must(x509.MarshalPKCS8PrivateKey(key))),
	}
}

func loadKeyPair(c gateway.Certificate) []tls.Certificate {
	return []tls.Certificate{testutil.Must(tls.LoadX509KeyPair(c.Cert, c.Key))}
}

func newServerTLS(certificates ...gateway.Certificate) gateway.TLS {
	return gateway.TLS{Certificates: certificates}
}

// newClient returns an HTTP/1.1 client that trusts ca, and presents the first of clientCertificates, if any.
func (ca *testCA) newClient(addr string, clientCertificates ...tls.Certificate) urlClient {
	client := newURLClient(ca.t, addr)
	client.transport.TLSClientConfig = &tls.Config{RootCAs: ca.roots, NextProtos: []string{"http/1.1"}}
	if len(clientCertificates) > 0 {
		client.transport.TLSClientConfig.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &clientCertificates[0], nil }
	}
	return client
}

func moveFile(t testing.TB, from, to string) {
	testutil.RequireNoError(t, os.Rename(from, to))
}

// newHTTPTestTLS returns a TLS configuration with the certificate of net/http/httptest.
func newHTTPTestTLS(t testing.TB) gateway.TLS {
	srv := httptest.NewTLSServer(nil)
	srv.Close()
	pair, file := srv.TLS.Certificates[0], filepath.Join(t.TempDir(), "both.pem")
	text := append(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: testutil.Must(x509.MarshalPKCS8PrivateKey(pair.PrivateKey))})...)
	testutil.RequireNoError(t, os.WriteFile(file, text, 0o600))
	return gateway.TLS{Certificates: []gateway.Certificate{{Cert: file, Key: file}}}
}
