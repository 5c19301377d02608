package discovery

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	ads "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/xds"

	"github.com/usherlb/usher/examples/greeter"
	"github.com/usherlb/usher/internal/cli"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/zootest"
)

// writeSelfSignedCertificate writes a certificate for 127.0.0.1, which is also its own CA.
func writeSelfSignedCertificate(t *testing.T) (certFile, keyFile string) {
	key := testutil.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	directory := t.TempDir() // grpc-go requires one directory for both files.
	writeBlock := func(blockType string, der []byte) string {
		path := filepath.Join(directory, blockType+".pem")
		testutil.RequireNoError(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: blockType, Bytes: der}), 0o600))
		return path
	}
	certFile = writeBlock("CERTIFICATE", testutil.Must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)))
	return certFile, writeBlock("PRIVATE KEY", testutil.Must(x509.MarshalPKCS8PrivateKey(key)))
}

func TestMutualTLS(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	zk, address := zootest.Start(t), zootest.FreeAddr(t)
	certFile, keyFile := writeSelfSignedCertificate(t)
	startProvider(t, connectRegistry(t, zk))
	startUsher(t, "xds", "--zk", zk, "--listen", address, "--state-dir", t.TempDir(),
		"--tls-cert-file", certFile, "--tls-key-file", keyFile, "--tls-client-ca-file", certFile)
	var bootstrap strings.Builder
	code := cli.Run(t.Context(), []string{"xds", "--print-bootstrap", "--listen", address,
		"--bootstrap-ca-file", certFile, "--bootstrap-cert-file", certFile, "--bootstrap-key-file", keyFile}, &bootstrap, t.Output())
	testutil.AssertEqual(t, "exit code", code, 0)

	ctx := testutil.NewContext(t, testutil.Timeout)
	resolver := testutil.Must(xds.NewXDSResolverWithConfigForTesting([]byte(bootstrap.String())))
	conn := testutil.Must(grpc.NewClient("xds:///greeter", grpc.WithResolvers(resolver), grpc.WithTransportCredentials(insecure.NewCredentials())))
	defer conn.Close()
	_, err := greeter.NewGreeterClient(conn).SayHello(ctx, &greeter.SayHelloRequest{}, grpc.WaitForReady(true))
	testutil.RequireNoError(t, err)

	anonymous := testutil.Must(grpc.NewClient(address, grpc.WithTransportCredentials(testutil.Must(credentials.NewClientTLSFromFile(certFile, "")))))
	defer anonymous.Close()
	if _, err := ads.NewAggregatedDiscoveryServiceClient(anonymous).StreamAggregatedResources(ctx); err == nil {
		t.Error("a client without a certificate opened a stream")
	}
}
