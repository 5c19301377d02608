package xds

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/usherlb/usher/internal/pemfile"
)

// tlsReloadInterval is the minimum time between two reads of the TLS files.
const tlsReloadInterval = time.Second

// ServerTLS names the server's PEM files. With ClientCAFile, every client must present a certificate.
type ServerTLS struct{ CertFile, KeyFile, ClientCAFile string }

// NewConfig returns a configuration that reads the files again for new connections, so
// that a renewed certificate needs no restart. While they are invalid, the last valid ones stay in use.
func (t ServerTLS) NewConfig(logger *slog.Logger) (*tls.Config, error) {
	current, err := t.loadConfig()
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	loadedAt := time.Now()
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(loadedAt) < tlsReloadInterval {
			return current, nil
		}
		loadedAt = time.Now()
		reloaded, err := t.loadConfig()
		if err != nil {
			logger.Warn("cannot reload the TLS files; the old ones stay", "error", err)
		} else {
			current = reloaded
		}
		return current, nil
	}}, nil
}

func (t ServerTLS) loadConfig() (*tls.Config, error) {
	loader := pemfile.Loader(os.ReadFile)
	chain, err := loader.ReadCertificates(t.CertFile)
	if err != nil {
		return nil, err
	}
	key, err := loader.ReadKey(t.KeyFile)
	if err != nil {
		return nil, err
	}
	certificate, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return nil, fmt.Errorf("certificate %s with key %s: %w", t.CertFile, t.KeyFile, err)
	}
	config := &tls.Config{Certificates: []tls.Certificate{certificate}}
	if t.ClientCAFile != "" {
		config.ClientAuth = tls.RequireAndVerifyClientCert
		config.ClientCAs, err = loader.LoadCertPool(t.ClientCAFile)
	}
	return config, err
}
