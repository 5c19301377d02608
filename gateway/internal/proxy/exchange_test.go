package proxy

import (
	"net/http"
	"testing"
	"unsafe"

	"github.com/usherlb/usher/internal/testutil"
)

func TestAccessLogAndMetricsAgree(t *testing.T) {
	f := newProxyFixture(t, func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "failed", http.StatusInternalServerError) })
	x, _ := f.startRequest("GET", "/", true)
	record := f.waitForRecord(t)
	testutil.WaitUntil(t, "the request has finished", func() bool { return f.conn.proxy.InFlightCount() == 0 })

	stats := f.route.Group.Cluster().Stats()
	testutil.AssertEqual(t, "logged status", record.Status, 500)
	testutil.AssertEqual(t, "logged service", record.Service, "shop")
	testutil.AssertEqual(t, "logged instance", record.Instance, stats.Endpoints[0].Address)
	testutil.AssertEqual(t, "counted requests", stats.Requests, map[string]uint64{"5xx": 1})
	testutil.AssertEqual(t, "counted latency", stats.Latency.Sum, x.info.Duration)
}

// An exchange is allocated for each request. State that is needed only until the commit belongs in bufferedRequest.
func TestExchangeFitsItsAllocationSizeClass(t *testing.T) {
	const maxBytes = 384
	if size := unsafe.Sizeof(exchange{}); size > maxBytes {
		t.Errorf("an exchange has %d bytes, expected at most %d", size, maxBytes)
	}
}
