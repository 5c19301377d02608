// Package pemfile loads PEM certificates, keys and CA pools. It rejects a malformed
// block in a certificate file, which crypto/tls and crypto/x509 would silently skip.
package pemfile

import (
	"bytes"
	"crypto/x509"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"

	"github.com/usherlb/usher/internal/bom"
)

// Loader returns the contents of the file at path, as os.ReadFile does. Its methods parse those contents.
type Loader func(path string) ([]byte, error)

// boundaryPattern matches the start of a PEM block's first or last line.
var boundaryPattern = regexp.MustCompile(`-----(BEGIN|END) `)

// ReadKey returns the contents of a private key file, for tls.X509KeyPair.
func (readFile Loader) ReadKey(path string) ([]byte, error) {
	data, err := readFile(path)
	return bom.Trim(data), err
}

// ReadCertificates returns the contents of a certificate file, for tls.X509KeyPair.
// The error for a malformed block names path, the block's number and its line.
func (readFile Loader) ReadCertificates(path string) ([]byte, error) {
	original, err := readFile(path)
	if err != nil {
		return nil, err
	}
	var data []byte
	for line := range bytes.Lines(original) {
		data = append(data, bom.Trim(line)...) // Each of several concatenated files may have a BOM.
	}
	boundaries := boundaryPattern.FindAllIndex(data, -1)
	for i := 0; i < len(boundaries); i += 2 {
		start := bytes.LastIndexByte(data[:boundaries[i][0]], '\n') + 1
		end := len(data)
		if i+2 < len(boundaries) {
			end = bytes.LastIndexByte(data[:boundaries[i+2][0]], '\n') + 1
		}
		if err := validateBlock(data[start:max(start, end)]); err != nil {
			return nil, fmt.Errorf("%s: PEM block %d, at line %d: %w", path, i/2+1, bytes.Count(data[:start], []byte("\n"))+1, err)
		}
	}
	return data, nil
}

// LoadCertPool returns the CA certificates in the file at path, which must contain at least one.
func (readFile Loader) LoadCertPool(path string) (*x509.CertPool, error) {
	bundle, err := readFile.ReadCertificates(path)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	hasCertificates := pool.AppendCertsFromPEM(bundle)
	if !hasCertificates {
		return nil, fmt.Errorf("%s holds no PEM certificate", path)
	}
	return pool, nil
}

func validateBlock(text []byte) error {
	block, _ := pem.Decode(text)
	if block == nil {
		return errors.New("it is malformed: it needs a BEGIN line and an END line, each unindented and alone on its line, with base64 between them")
	}
	if block.Type != "CERTIFICATE" {
		return nil
	}
	// x509.ParseCertificate would also reject valid old roots, such as those with a negative serial number.
	var certificate struct{ Body, Algorithm, Signature asn1.RawValue }
	if _, err := asn1.Unmarshal(block.Bytes, &certificate); err != nil {
		return errors.New("it is not a complete X.509 certificate")
	}
	return nil
}
