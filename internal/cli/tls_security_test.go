package cli

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/usherlb/usher/internal/cli/exit"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

// certificate is a key pair for 127.0.0.1. file holds the key and the certificate, and publicFile only the certificate.
type certificate struct {
	tls.Certificate
	file, publicFile string
}

// issueCertificate signs with ca, or creates a CA if ca is nil.
func issueCertificate(t *testing.T, ca *certificate, name string) *certificate {
	key := testutil.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour), IsCA: ca == nil, BasicConstraintsValid: true,
	}
	if ca == nil {
		ca = &certificate{Leaf: template, PrivateKey: key}
	}
	encode := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	public := encode("CERTIFICATE", testutil.Must(x509.CreateCertificate(rand.Reader, template, ca.Leaf, key.Public(), ca.PrivateKey)))
	file := writeTempFile(t, encode("PRIVATE KEY", testutil.Must(x509.MarshalPKCS8PrivateKey(key)))+public)
	return &certificate{testutil.Must(tls.LoadX509KeyPair(file, file)), file, writeTempFile(t, "\ufeff"+strings.ReplaceAll(public, "\n", "\r\n"))}
}

const tlsZooKeeperConfig = `tickTime=200
maxSessionTimeout=60000
admin.enableServer=false
serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory
secureClientPortAddress=127.0.0.1
secureClientPort=%s
dataDir=%s
ssl.keyStore.location=%s
ssl.keyStore.type=PEM
ssl.trustStore.location=%s
ssl.trustStore.type=PEM
ssl.clientAuth=%s
`

// startTLSZooKeeper starts Apache ZooKeeper with a TLS port alone, and does not wait for it.
func startTLSZooKeeper(t *testing.T, ca *certificate, clientAuth string) (address string) {
	testutil.SkipIfShort(t)
	zootest.Need(t, "java")
	classPath := os.Getenv("USHER_TEST_ZK_CLASSPATH")
	if classPath == "" {
		zootest.Need(t, "/usr/share/zookeeper/bin/zkServer.sh") // detects Debian's package
		classPath = "/usr/share/java/zookeeper.jar:/usr/share/java/netty-codec.jar"
	}
	address = zootest.FreeAddr(t)
	_, port, _ := net.SplitHostPort(address)
	config := writeTempFile(t, fmt.Sprintf(tlsZooKeeperConfig, port, t.TempDir(), issueCertificate(t, ca, "zk").file, ca.file, clientAuth))
	cmd := exec.Command("java", "-Xmx128m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Dzookeeper.preAllocSize=1024",
		"-cp", classPath, "org.apache.zookeeper.server.ZooKeeperServerMain", config)
	cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	return address
}

// connectAndExpect connects, and waits for a session or, if failure is not empty, for an error that contains it.
func connectAndExpect(t *testing.T, servers, failure string, opts ...registry.Option) *registry.Client {
	t.Helper()
	reg := testutil.Must(registry.Connect(t.Context(), servers, append(opts, registry.WithLogger(slog.New(slog.DiscardHandler)))...))
	t.Cleanup(func() { reg.Close() })
	timeout := time.After(testutil.Timeout)
	for {
		status, changed := reg.Zoo().Status()
		switch {
		case status.State == zoo.Connected && failure != "":
			t.Fatalf("connected, expected %q", failure)
		case status.State == zoo.Connected:
			return reg
		case failure != "" && strings.Contains(fmt.Sprint(status.Err), failure):
			reg.Close()
			return nil
		}
		select {
		case <-changed:
		case <-timeout:
			t.Fatalf("stuck at %+v, expected %q", status, failure)
		}
	}
}

func TestTLSToApacheZooKeeper(t *testing.T) {
	t.Parallel()
	ca := issueCertificate(t, nil, "ca")
	zk := startTLSZooKeeper(t, ca, "none")
	roots := x509.NewCertPool()
	roots.AddCert(ca.Leaf)
	reader := connectAndExpect(t, zk, "", registry.WithTLS(&tls.Config{RootCAs: roots}))
	address := registerHealthyBackend(t, reader, "--zk", zk, "--zk-ca-file", ca.publicFile, "--zk-auth-file", writeTempFile(t, "shop:hunter2"))
	expectRun(t, exit.Failure, "NoAuth", "drain", "orders", address, "--zk", zk, "--zk-ca-file", ca.publicFile)

	connectAndExpect(t, zk, "requires TLS")
	connectAndExpect(t, zk, "unknown authority", registry.WithSecurity(registry.Security{CAFile: issueCertificate(t, nil, "other").publicFile}))
	connectAndExpect(t, zk, "elsewhere", registry.WithSecurity(registry.Security{CAFile: ca.publicFile, ServerName: "elsewhere"}))

	// A client certificate that the server never requests must not result in unprotected znodes.
	shop := issueCertificate(t, ca, "shop")
	unauthenticated := connectAndExpect(t, zk, "", registry.WithSecurity(registry.Security{CAFile: ca.publicFile, CertFile: shop.file, KeyFile: shop.file}))
	if _, err := unauthenticated.Zoo().Create(t.Context(), "/node", nil, zoo.Persistent); !strings.Contains(fmt.Sprint(err), "did not request") {
		t.Errorf("actual %v", err)
	}
}

func TestMutualTLSToApacheZooKeeper(t *testing.T) {
	ca := issueCertificate(t, nil, "ca")
	zk := startTLSZooKeeper(t, ca, "need")
	shop, ops, unprivileged := issueCertificate(t, ca, "shop"), issueCertificate(t, ca, "ops"), issueCertificate(t, ca, "stranger")
	t.Setenv("USHER_ZK", zk)
	t.Setenv("USHER_ZK_CA_FILE", ca.publicFile)
	t.Setenv("USHER_ZK_CERT_FILE", unprivileged.publicFile)
	t.Setenv("USHER_ZK_KEY_FILE", unprivileged.file)
	withCertificate := func(c *certificate, args ...string) []string {
		return append(args, "--zk-cert-file", c.publicFile, "--zk-key-file", c.file)
	}
	reader := connectAndExpect(t, "", "")
	address := registerHealthyBackend(t, reader, withCertificate(shop, "--zk-operators-file", writeTempFile(t, "x509:CN=ops\n"))...)
	if err := callOrders(t); err != nil {
		t.Error(err)
	}
	expectRun(t, exit.Failure, "certificate's subject", "drain", "orders", address)
	expectRun(t, exit.OK, address, withCertificate(ops, "drain", "orders", address)...)
	expectRun(t, exit.OK, "orders", withCertificate(shop, "undrain", "orders", address)...)
	connectAndExpect(t, "", "handshake", registry.WithSecurity(registry.Security{CAFile: ca.publicFile}))

	// With digest credentials, a certificate that teams share grants no permissions.
	team := connectAndExpect(t, "", "", registry.WithDigest(testutil.Must(zoo.NewDigest("billing", "hunter2"))))
	testutil.Must(team.ReplaceSettings(t.Context(), "invoices", registry.Settings{}))
	testutil.Must(team.ReplaceSettings(t.Context(), "invoices", registry.Settings{}))
	expectRun(t, exit.Failure, "NoAuth", "set", "invoices", "--reset")

	// A renewed certificate serves the next connection.
	renewed := issueCertificate(t, issueCertificate(t, nil, "other"), "shop")
	cfg := testutil.Must(registry.Security{CAFile: ca.publicFile, CertFile: renewed.file, KeyFile: renewed.file}.Load())
	connectAndExpect(t, "", "handshake", registry.WithTLS(cfg.TLS))
	if err := os.Rename(issueCertificate(t, ca, "shop").file, renewed.file); err != nil {
		t.Fatal(err)
	}
	connectAndExpect(t, "", "", registry.WithTLS(cfg.TLS))

	for _, name := range []string{"USHER_ZK", "USHER_ZK_CA_FILE", "USHER_ZK_CERT_FILE", "USHER_ZK_KEY_FILE"} {
		t.Setenv(name, "")
	}
	startGateway(t, "--config", writeConfig(t, // It is ready only once it has read the registry.
		fmt.Sprintf("zk: %s\nzk_security: {ca_file: %q, cert_file: %q, key_file: %[3]q}\n", zk, ca.publicFile, unprivileged.file)))
}
