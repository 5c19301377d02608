package pemfile

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"strings"
	"testing"

	"github.com/usherlb/usher/internal/testutil"
)

func TestLoadCertPool(t *testing.T) {
	publicKey, privateKey, err := ed25519.GenerateKey(nil)
	testutil.RequireNoError(t, err)
	template := &x509.Certificate{}
	der := testutil.Must(x509.CreateCertificate(rand.Reader, template, template, publicKey, privateKey))
	encodeBlock := func(der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	}
	valid := encodeBlock(der)
	for name, tc := range map[string]struct{ contents, expectedError string }{
		"concatenated files with BOMs": {"\ufeff" + valid + "\ufeff" + valid, "<nil>"},
		"comment":                      {"# root\n" + valid, "<nil>"},
		"empty":                        {"", "ca.pem holds no PEM certificate"},
		"truncated block":              {valid + valid[:100], "ca.pem: PEM block 2"},
		"truncated certificate":        {"\n" + encodeBlock(der[:50]) + valid, "block 1, at line 2: it is not a complete X.509 certificate"},
	} {
		_, err := Loader(func(string) ([]byte, error) { return []byte(tc.contents), nil }).LoadCertPool("ca.pem")
		if !strings.Contains(fmt.Sprint(err), tc.expectedError) {
			t.Errorf("%s: error = %v, expected %q", name, err, tc.expectedError)
		}
	}
}
