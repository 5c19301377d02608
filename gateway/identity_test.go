package gateway_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/provider"
	"github.com/usherlb/usher/zoo/zootest"
)

// startHTTPProvider serves service at address, and registers it in a separate ZooKeeper.
// It returns the registered instance and a function that stops the server.
func startHTTPProvider(t *testing.T, service, protocol, address string) (registry.Instance, func()) {
	reg := testutil.Must(registry.Connect(t.Context(), zootest.Start(t), registry.WithLogger(discardLogger)))
	t.Cleanup(func() { _ = reg.Close() })
	p := provider.New(reg, registry.Instance{Service: service, Routes: []string{"/"}}, provider.WithLinger(0))
	server := &http.Server{Protocols: newProtocols(protocol), Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, service)
	})}
	listener := testutil.Must(net.Listen("tcp", address))
	var serving sync.WaitGroup
	serving.Go(func() { _ = p.ServeHTTPServer(context.Background(), server, listener) })
	stop := func() {
		_ = server.Close()
		serving.Wait()
	}
	t.Cleanup(stop)

	watcher := testutil.Must(reg.Watch(service))
	defer watcher.Close()
	view := testutil.Must(watcher.Next(newContext(t), nil))
	for len(view.Instances) == 0 {
		view = testutil.Must(watcher.Next(newContext(t), view))
	}
	return view.Instances[0], stop
}

func TestHTTPProviderIsNotCalledOnceAnotherHasItsPort(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	for _, protocol := range []string{registry.ProtocolHTTP, registry.ProtocolH2C} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			fixture := startGateway(t, gateway.Config{})
			orders, stop := startHTTPProvider(t, "orders", protocol, "127.0.0.1:0")
			fixture.register(orders)
			client := newHTTPClient(t, registry.ProtocolHTTP, fixture.addr)
			testutil.WaitUntil(t, "orders responds", func() bool { return client.fetch("GET", "/", "") == "200 orders" })

			stop()
			startHTTPProvider(t, "billing", protocol, orders.Address)
			testutil.WaitUntil(t, "the other process is found", func() bool {
				if response := client.fetch("GET", "/", ""); !strings.HasPrefix(response, "50") {
					t.Fatalf("response = %q, expected a gateway error", response)
				}
				time.Sleep(10 * time.Millisecond)
				_, statuses := fixture.gw.EndpointStatuses("orders")
				return strings.Contains(statuses[0].Reason, "another process")
			})
		})
	}
}
