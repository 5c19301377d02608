package cli

import (
	"context"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/usherlb/usher/internal/admin"
	"github.com/usherlb/usher/internal/cli/healthcheck"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/zoo/zootest"
)

func serveGRPC(t *testing.T, srv *grpc.Server) (address string) {
	lis := newListener(t)
	go func() { _ = srv.Serve(lis) }()
	t.Cleanup(srv.Stop)
	return lis.Addr().String()
}

// serveStatus starts an HTTP server that responds to /NNN with status NNN, and to other paths with 404.
func serveStatus(t *testing.T, protocol string) (address string) {
	srv := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status, err := strconv.Atoi(strings.TrimPrefix(r.URL.Path, "/"))
		if err != nil {
			status = http.StatusNotFound
		}
		w.Header().Set("Location", "/500")
		w.WriteHeader(status)
	}))
	srv.Config.Protocols = new(http.Protocols)
	srv.Config.Protocols.SetHTTP1(protocol == "http")
	srv.Config.Protocols.SetUnencryptedHTTP2(protocol == "h2c")
	srv.Start()
	t.Cleanup(srv.Close)
	return srv.Listener.Addr().String()
}

func TestHealthChecks(t *testing.T) {
	t.Parallel()
	bareGRPC, http1, h2c := serveGRPC(t, grpc.NewServer()), serveStatus(t, "http"), serveStatus(t, "h2c")
	unresponsive := newListener(t).Addr().String()
	for _, tt := range []struct {
		name, address, protocol, kind, path string
		healthy                             bool
	}{
		{"gRPC without a health service", bareGRPC, "grpc", "", "", true},
		{"gRPC to an HTTP/1.1 server", http1, "grpc", "", "", false},
		{"gRPC to a hung server", unresponsive, "grpc", "", "", false},
		{"HTTP without a root page", http1, "http", "", "", true},
		{"HTTP path found", http1, "http", "", "/204", true},
		{"HTTP path redirects", http1, "http", "", "/302", true},
		{"HTTP path missing", http1, "http", "", "/404", false},
		{"HTTP path failing", http1, "http", "", "/503", false},
		{"HTTP to a hung server", unresponsive, "http", "", "", false},
		{"h2c", h2c, "h2c", "", "/200", true},
		{"TCP open", unresponsive, "grpc", " TCP", "", true},
		{"TCP closed", reserveClosedAddress(t), "grpc", "tcp", "", false},
	} {
		options := healthcheck.Options{Kind: tt.kind, Path: tt.path, Interval: time.Second, Timeout: testutil.Timeout}
		if tt.address == unresponsive && !tt.healthy {
			options.Timeout = 100 * time.Millisecond
		}
		check, err := options.Build(registry.Instance{Address: tt.address, Protocol: tt.protocol})
		if err != nil {
			t.Fatalf("%s: %v", tt.name, err)
		}
		if err := check.Run(t.Context()); (err == nil) != tt.healthy {
			t.Errorf("%s: check = %v, expected healthy %v", tt.name, err, tt.healthy)
		}
	}
}

func TestRegistrationTracksHealth(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	servers := zootest.Start(t)
	srv, state := grpc.NewServer(), health.NewServer()
	healthpb.RegisterHealthServer(srv, state)
	address := serveGRPC(t, srv)

	watcher, err := connectRegistry(t, servers).Watch("orders")
	if err != nil {
		t.Fatal(err)
	}
	defer watcher.Close()
	var view *registry.View
	waitForView := func(description string, ok func() bool) {
		t.Helper()
		ctx, cancel := context.WithTimeout(t.Context(), testutil.Timeout)
		defer cancel()
		for view == nil || !ok() {
			view, err = watcher.Next(ctx, view)
			if err != nil {
				t.Fatalf("waiting until %s: %v", description, err)
			}
		}
	}
	isListed := func() bool { return len(view.Instances) == 1 }
	isDeregistered := func() bool { return len(view.Instances) == 0 && slices.Contains(view.Left, address) }

	stop := startCommand(t, "register", "orders", address, "--zk", servers, "--check-interval", "20ms", "--check-timeout", "30s",
		"--protocol", "gRPC", "--weight", "7", "--route", "/a/", "--route", "/b/", "--metadata", "zone=a, version=v2")
	waitForView("it is listed", isListed)
	if actual := view.Instances[0]; actual.Address != address || actual.Protocol != "grpc" || *actual.Weight != 7 || actual.Load != nil ||
		!slices.Equal(actual.Routes, []string{"/a/", "/b/"}) || admin.FormatLabels(actual.Metadata) != "version=v2,zone=a" {
		t.Errorf("registered %+v", actual)
	}
	state.Shutdown()
	waitForView("it deregisters while unhealthy", isDeregistered)
	state.Resume()
	waitForView("it registers again", isListed)
	stop()
	waitForView("it deregisters when the command exits", isDeregistered)
}
