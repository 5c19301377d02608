package admin_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
)

func testOverloadCounters(browser context.Context, t *testing.T) {
	release := make(chan struct{})
	backend := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-release }))
	t.Cleanup(backend.Close)
	s := startReadyGateway(t, gateway.Config{
		Routes:   []gateway.Route{{Service: "reports"}},
		Services: map[string]gateway.Service{"reports": {Protocol: "http", Backends: []string{backend.Listener.Addr().String()}, MaxRequests: 1, MaxPending: new(1)}},
	})
	tab := openTab(browser, t, desktopViewport)
	tab.openURL(s.startAdmin("", false))
	tab.waitForCount("#tiles", 1)
	tab.waitForCount("#overload-counters", 0)
	tab.tabTo("#tap-toggle")
	tab.pressKeys(" ")
	tab.waitForText("#tap-status", "Listening")

	var requests sync.WaitGroup
	for range 3 {
		requests.Go(func() { sendRequest(t, s.trafficURL+"/", "") })
	}
	testutil.WaitUntil(t, "a request is refused", func() bool { return s.gateway.Totals().Services[0].Rejections == 1 })
	close(release)
	requests.Wait()
	tab.waitForText("#counter-rejections b", "1")
	tab.waitForText("#counter-queued b", "1")
	tab.waitForText("#counter-queue-time b", "s")
	tab.waitForText("#tap-requests", "s queued")
	tab.assertNoOverflow()
}
