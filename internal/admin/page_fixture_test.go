package admin_test

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"testing"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
)

// adminProxy forwards requests to an admin listener, and can block or abort them.
type adminProxy struct {
	*httptest.Server

	mu          sync.Mutex
	shouldBlock func(*http.Request) bool
	unblocked   chan struct{}
	aborting    bool
	writeCount  int
}

func startAdminProxy(t *testing.T, adminURL string) *adminProxy {
	target, err := url.Parse(adminURL)
	testutil.RequireNoError(t, err)
	forwarder := httputil.NewSingleHostReverseProxy(target)
	forwarder.Transport = &http.Transport{DisableKeepAlives: true}
	forwarder.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }
	proxy := &adminProxy{}
	proxy.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		proxy.applyFaults(r)
		forwarder.ServeHTTP(w, r)
	}))
	t.Cleanup(func() {
		proxy.clearFaults()
		proxy.Close()
	})
	return proxy
}

func isWriteRequest(r *http.Request) bool {
	return r.Method == http.MethodPost && !r.URL.Query().Has("dryRun")
}

func (p *adminProxy) applyFaults(r *http.Request) {
	p.mu.Lock()
	if isWriteRequest(r) {
		p.writeCount++
	}
	shouldBlock, unblocked, aborting := p.shouldBlock, p.unblocked, p.aborting
	p.mu.Unlock()
	if aborting {
		panic(http.ErrAbortHandler)
	}
	if shouldBlock != nil && shouldBlock(r) {
		<-unblocked
	}
}

// blockRequests holds the requests that satisfy predicate until clearFaults.
func (p *adminProxy) blockRequests(predicate func(*http.Request) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.shouldBlock, p.unblocked = predicate, make(chan struct{})
}

// abortRequests closes the connection of every request until clearFaults.
func (p *adminProxy) abortRequests() {
	p.mu.Lock()
	p.aborting = true
	p.mu.Unlock()
	p.CloseClientConnections()
}

func (p *adminProxy) clearFaults() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.shouldBlock != nil {
		close(p.unblocked)
	}
	p.shouldBlock, p.aborting = nil, false
}

func (p *adminProxy) getWriteCount() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.writeCount
}

// readStoredSettings returns the settings that ZooKeeper holds for service.
func readStoredSettings(s *gatewayFixture, service string) registry.Settings {
	s.t.Helper()
	return updateStoredSettings(s, service, func(*registry.Settings) {})
}

func updateStoredSettings(s *gatewayFixture, service string, update func(*registry.Settings)) registry.Settings {
	s.t.Helper()
	settings, err := s.reg.UpdateSettings(s.t.Context(), service, func(settings *registry.Settings) error {
		update(settings)
		return nil
	})
	testutil.RequireNoError(s.t, err)
	return settings
}

// buildPageURL returns the URL of the page with the admin token and a selected service.
func buildPageURL(adminURL, service string) string {
	return adminURL + "/#token=" + token + "&service=" + service
}
