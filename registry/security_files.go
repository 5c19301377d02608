package registry

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"sync/atomic"

	"github.com/usherlb/usher/internal/bom"
	"github.com/usherlb/usher/internal/pemfile"
	"github.com/usherlb/usher/zoo"
)

// maxSecretFileBytes is large enough for a bundle of every public CA.
const maxSecretFileBytes = 4 << 20

// trimText removes a byte order mark and surrounding whitespace.
func trimText(text string) string { return strings.TrimSpace(bom.Trim(text)) }

// readSecretFile returns a file's trimmed text.
func readSecretFile(path string) (string, error) {
	file, err := os.Open(path)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok && strings.ContainsAny(path, ":\n") {
		return "", fmt.Errorf("%w (the file's name is not shown, as it looks like the secret itself)", pathErr.Err)
	}
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxSecretFileBytes+1))
	if err == nil && len(data) > maxSecretFileBytes {
		return "", fmt.Errorf("%s is larger than %d MiB", path, maxSecretFileBytes>>20)
	}
	return trimText(string(data)), err
}

func readSecretBytes(path string) ([]byte, error) {
	text, err := readSecretFile(path)
	return []byte(text), err
}

// parseSecret parses the file at path or else the variable's value. With neither it returns the zero value.
func parseSecret[T any](variable string, value func() string, path string, parse func(string) (T, error)) (parsed T, err error) {
	var source, text string
	switch {
	case path != "":
		source = path
		text, err = readSecretFile(path)
		if err != nil {
			return parsed, err
		}
	case value != nil:
		source, text = variable, value()
	default:
		return parsed, nil
	}
	parsed, err = parse(text)
	if err != nil {
		return parsed, fmt.Errorf("%s: %w", source, err)
	}
	return parsed, nil
}

func parseDigest(text string) (zoo.Digest, error) {
	user, password, _ := strings.Cut(text, ":")
	return zoo.NewDigest(user, password)
}

// parseOperators parses identities separated by newlines or semicolons. Commas are part of an X.509 subject.
func parseOperators(text string) ([]zoo.Identity, error) {
	var operators []zoo.Identity
	for line := range strings.Lines(text) {
		if strings.HasPrefix(trimText(line), "#") {
			continue
		}
		for entry := range strings.SplitSeq(line, ";") {
			entry = trimText(entry)
			if entry == "" {
				continue
			}
			operator, err := zoo.ParseIdentity(entry)
			if err != nil {
				return nil, fmt.Errorf("operator %d: %w", len(operators)+1, err)
			}
			operators = append(operators, operator)
		}
	}
	if len(operators) == 0 {
		return nil, errors.New("no operator is named")
	}
	return operators, nil
}

func (s Security) loadTLS() (*tls.Config, error) {
	if !s.TLS && s.CAFile+s.CertFile+s.KeyFile+s.ServerName == "" {
		return nil, nil
	}
	config := &tls.Config{ServerName: strings.TrimSpace(s.ServerName)}
	if s.CAFile != "" {
		roots, err := pemfile.Loader(readSecretBytes).LoadCertPool(s.CAFile)
		if err != nil {
			return nil, fmt.Errorf("CA: %w", err)
		}
		config.RootCAs = roots
	}
	if s.CertFile == "" && s.KeyFile == "" {
		return config, nil
	}
	first, err := s.loadKeyPair()
	if err != nil {
		return nil, err
	}
	var latest atomic.Pointer[tls.Certificate]
	latest.Store(first)
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		// During a renewal the two files may not match. The previous pair is then used.
		if renewed, err := s.loadKeyPair(); err == nil {
			latest.Store(renewed)
		}
		return latest.Load(), nil
	}
	return config, nil
}

func (s Security) loadKeyPair() (*tls.Certificate, error) {
	if s.CertFile == "" || s.KeyFile == "" {
		return nil, errors.New("a client certificate needs both a certificate file and a key file")
	}
	cert, err := pemfile.Loader(readSecretBytes).ReadCertificates(s.CertFile)
	if err != nil {
		return nil, fmt.Errorf("certificate: %w", err)
	}
	key, err := pemfile.Loader(readSecretBytes).ReadKey(s.KeyFile)
	if err != nil {
		return nil, fmt.Errorf("key: %w", err)
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, fmt.Errorf("certificate %s with key %s: %w", s.CertFile, s.KeyFile, err)
	}
	return &pair, nil
}
