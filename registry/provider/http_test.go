package provider

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"golang.org/x/net/netutil"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/loadreport"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/zoo/zootest"
)

// httpFixture is a running ServeHTTPServer with a client for it.
type httpFixture struct {
	server
	http       *http.Server
	lis        net.Listener
	httpClient *http.Client
}

func startHTTPFixture(t *testing.T, protocol string, opts ...Option) *httpFixture {
	s := &httpFixture{lis: listenOnLoopback()}
	s.Provider = newProvider(connectRegistry(t, zootest.Start(t)), opts...)
	s.release, s.done = make(chan struct{}), make(chan struct{})
	var protocols http.Protocols
	protocols.SetHTTP1(protocol == registry.ProtocolHTTP)
	protocols.SetUnencryptedHTTP2(protocol == registry.ProtocolH2C)
	s.http = &http.Server{Handler: s.newHandler(), Protocols: &protocols, ErrorLog: log.New(io.Discard, "", 0)}
	s.httpClient = &http.Client{Transport: &http.Transport{Protocols: &protocols, DisableKeepAlives: true}}

	var ctx context.Context
	ctx, s.cancel = context.WithCancel(t.Context())
	go func() {
		defer close(s.done)
		s.err = s.ServeHTTPServer(ctx, s.http, s.lis)
	}()
	t.Cleanup(func() { <-s.done })
	return s
}

func (s *httpFixture) newHandler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/empty", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("/panic", func(http.ResponseWriter, *http.Request) { panic("bug") })
	mux.HandleFunc("/status/{code}", func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusEarlyHints)
		w.WriteHeader(testutil.Must(strconv.Atoi(r.PathValue("code"))))
	})
	mux.HandleFunc("/hold", func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-s.release:
			_, _ = io.WriteString(w, "done")
		case <-r.Context().Done():
			w.WriteHeader(http.StatusInternalServerError)
		}
	})
	mux.HandleFunc("/flush", func(w http.ResponseWriter, _ *http.Request) {
		if err := http.NewResponseController(w).SetWriteDeadline(time.Now().Add(testutil.Timeout)); err == nil {
			w.(http.Flusher).Flush()
			<-s.release
		}
	})
	mux.HandleFunc("/copy/{text...}", func(w http.ResponseWriter, r *http.Request) {
		src := io.MultiReader(strings.NewReader(r.PathValue("text")), iotest.ErrReader(io.ErrUnexpectedEOF))
		if n, _ := w.(io.ReaderFrom).ReadFrom(src); n == 0 {
			w.WriteHeader(http.StatusBadGateway)
		}
	})
	mux.HandleFunc("/echo", func(w http.ResponseWriter, _ *http.Request) {
		if conn, _, err := w.(http.Hijacker).Hijack(); err == nil {
			defer conn.Close()
			_, _ = io.WriteString(conn, "ready\n")
			_, _ = io.Copy(conn, conn)
		}
	})
	return mux
}

func (s *httpFixture) sendGet(ctx context.Context, path string) (*http.Response, error) {
	return s.httpClient.Do(testutil.Must(http.NewRequestWithContext(ctx, http.MethodGet, "http://"+s.lis.Addr().String()+path, nil)))
}

// assertGet checks the status and body of a GET of path, and returns the response's load report.
func (s *httpFixture) assertGet(t *testing.T, path string, status int, body string) loadreport.Report {
	t.Helper()
	resp := testutil.Must(s.sendGet(t.Context(), path))
	defer resp.Body.Close()
	report := resp.Header.Get(loadreport.HeaderName)
	if actual := string(testutil.Must(io.ReadAll(resp.Body))); resp.StatusCode != status || actual != body || report == "" {
		t.Errorf("GET %s = %d %q, with report %q", path, resp.StatusCode, actual, report)
	}
	return testutil.Must(loadreport.ParseHeader(report))
}

func (s *httpFixture) sendProbe(t *testing.T) loadreport.Report {
	t.Helper()
	return s.assertGet(t, loadreport.ProbeMethod, http.StatusNoContent, "")
}

func (s *httpFixture) openHijackedConn(t *testing.T) net.Conn {
	conn := testutil.Must(net.Dial("tcp", s.lis.Addr().String()))
	t.Cleanup(func() { conn.Close() })
	testutil.Must(io.WriteString(conn, "GET /echo HTTP/1.1\r\nHost: test\r\n\r\n"))
	testutil.Must(bufio.NewReader(conn).ReadString('\n'))
	return conn
}

func TestHTTPReportsLoadLatencyAndErrors(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{registry.ProtocolHTTP, registry.ProtocolH2C} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			s := startHTTPFixture(t, protocol)
			if actual := waitForView(t, s.reg, hasInstanceCount(1)).Instances[0]; actual.Protocol != protocol || !actual.Probe || actual.Load == nil {
				t.Errorf("instance = %+v", actual)
			}

			ctx, cancel := context.WithCancel(t.Context())
			go func() { _, _ = s.sendGet(ctx, "/hold") }()
			s.waitForLoad(t, 1)
			stream := testutil.Must(s.sendGet(t.Context(), "/flush"))
			defer stream.Body.Close()
			if actual := s.assertGet(t, "/status/404", 404, ""); actual.InFlight != 2 {
				t.Errorf("beside two requests the report is %+v", actual)
			}
			cancel()
			s.waitForLoad(t, 1)
			close(s.release)
			testutil.Must(io.ReadAll(stream.Body))
			if actual := s.sendProbe(t); actual != (loadreport.Report{}) {
				t.Errorf("after a 404, a cancellation and a stream the report is %+v", actual)
			}

			s.assertGet(t, "/empty", 200, "")
			s.assertGet(t, "/copy/text", 200, "text")
			if actual := s.sendProbe(t); actual.Latency == 0 || actual.ErrorRate != 0 {
				t.Errorf("after successes the report is %+v", actual)
			}
			for _, path := range []string{"/status/502", "/copy/", "/panic"} {
				before := s.meter.BuildReport().ErrorRate
				if resp, err := s.sendGet(t.Context(), path); err == nil {
					resp.Body.Close()
				}
				testutil.WaitUntil(t, path+" counts as a failure", func() bool { return s.meter.BuildReport().ErrorRate > before })
			}
			s.waitForLoad(t, 0)
		})
	}
}

func TestEveryHTTPExitLeavesAndFinishesRunningRequests(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		exit     func(*httpFixture)
		expected error
	}{
		"context ends":   {func(s *httpFixture) { s.cancel() }, nil},
		"Shutdown":       {func(s *httpFixture) { go func() { _ = s.http.Shutdown(context.Background()) }() }, nil},
		"listener fails": {func(s *httpFixture) { s.lis.Close() }, net.ErrClosed},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startHTTPFixture(t, registry.ProtocolHTTP, WithDrainTimeout(time.Hour))
			var shutdowns atomic.Int32
			s.http.RegisterOnShutdown(func() { shutdowns.Add(1) })
			waitForView(t, s.reg, hasInstanceCount(1))
			blocked := make(chan loadreport.Report)
			go func() { blocked <- s.assertGet(t, "/hold", 200, "done") }()
			s.waitForLoad(t, 1)

			c.exit(s)
			waitForView(t, s.reg, hasLeft)
			testutil.WaitUntil(t, "the server shuts down", func() bool { return shutdowns.Load() > 0 })
			close(s.release)
			<-blocked
			if err := s.waitForExit(t); !errors.Is(err, c.expected) || shutdowns.Load() != 1 {
				t.Errorf("ServeHTTPServer = %v after %d shutdowns, expected %v after one", err, shutdowns.Load(), c.expected)
			}
		})
	}
}

func TestHTTPServesDuringTheShutdownDelay(t *testing.T) {
	t.Parallel()
	s := startHTTPFixture(t, registry.ProtocolH2C, WithLinger(time.Hour))
	waitForView(t, s.reg, hasInstanceCount(1))
	s.cancel()
	waitForView(t, s.reg, hasLeft)
	s.assertGet(t, "/empty", 200, "")
	s.http.Close()
	assertCleanExit(t, &s.server)
}

func TestAHijackedConnectionIsLoadUntilTheDrainTimeout(t *testing.T) {
	t.Parallel()
	const timeout = 200 * time.Millisecond
	s := startHTTPFixture(t, registry.ProtocolHTTP, WithDrainTimeout(timeout))
	s.openHijackedConn(t).Close()
	s.waitForLoad(t, 0)
	conn := s.openHijackedConn(t)
	if actual := s.sendProbe(t); actual != (loadreport.Report{InFlight: 1}) {
		t.Errorf("report = %+v", actual)
	}
	start := time.Now()
	s.cancel()
	_ = conn.SetReadDeadline(start.Add(testutil.Timeout))
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) || time.Since(start) < timeout {
		t.Errorf("the connection ended with %v after %v", err, time.Since(start))
	}
	assertCleanExit(t, &s.server)
}

func TestHandlersSeeTheTLSOfTheListener(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	tlsServer := httptest.NewUnstartedServer(nil) // supplies the certificate and the client
	tlsServer.EnableHTTP2 = true
	tlsServer.StartTLS()
	defer tlsServer.Close()
	for _, lis := range []net.Listener{listenOnLoopback(), netutil.LimitListener(listenOnLoopback(), 10)} {
		srv := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.TLS == nil || r.ProtoMajor != 2 {
				w.WriteHeader(http.StatusForbidden)
			}
		})}
		p, served := newProvider(connectRegistry(t, zootest.Start(t))), make(chan error)
		go func() { served <- p.ServeHTTPServer(t.Context(), srv, tls.NewListener(lis, tlsServer.TLS)) }()
		resp := testutil.Must(tlsServer.Client().Get("https://" + lis.Addr().String()))
		resp.Body.Close()
		srv.Close()
		if err := <-served; err != nil || resp.StatusCode != http.StatusOK {
			t.Errorf("over %T: status %d; ServeHTTPServer = %v", lis, resp.StatusCode, err)
		}
	}
}
