package gateway_test

import (
	"net/http/httptest"
	"testing"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/stats"
)

// An HTTP/1.1 instance without an id that exits unnoticed is indistinguishable from a successor on its port.
func TestExitOfHTTPInstanceIsDetectedWithoutTraffic(t *testing.T) {
	t.Parallel()
	testutil.SkipIfShort(t)
	for name, keepsAlive := range map[string]bool{"with an idle connection": true, "without a connection": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newReuseFixture(t, nil)
			orders := httptest.NewServer(newNamedHandler("orders"))
			orders.Config.SetKeepAlivesEnabled(keepsAlive)
			f.address = orders.Listener.Addr().String()
			f.createZnode("orders", "")
			assertResponsePrefix(f.gatewayFixture, "any", "/orders", "200 orders")
			orders.Close()
			testutil.WaitUntil(t, "the instance is down", func() bool {
				return f.getServiceStats("orders").Endpoints[0].State == stats.StateDown
			})
		})
	}
}
