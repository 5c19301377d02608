package e2e

import (
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/zootest"
)

// countFailures sends requestsPerClient requests from each of clientCount clients, on a new connection each.
func countFailures(address string, clientCount, requestsPerClient int) int64 {
	var failures atomic.Int64
	var clients sync.WaitGroup
	for range clientCount {
		clients.Go(func() {
			for range requestsPerClient {
				status := fetchStatus(address, "/")
				if status != http.StatusOK {
					failures.Add(1)
				}
			}
		})
	}
	clients.Wait()
	return failures.Load()
}

func TestOnlyTheExcessFailsAtTheDescriptorLimit(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	configPath := startHTTPBackend(t, "http", "", func(http.ResponseWriter, *http.Request) { time.Sleep(50 * time.Millisecond) })
	p := startProgram(t, "/bin/sh", "-c", `ulimit -n 256 && exec "$@"`, "sh", filepath.Join(binDir, "usher"),
		"gateway", "--zk", zootest.Start(t), "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--config", configPath)
	address := p.waitForOutput(`listen=(\S+) `)

	burstFailures := countFailures(address, 400, 1)
	failures := countFailures(address, 200, 10)
	t.Logf("%d of 400 failed in the burst, and %d of 2000 after it", burstFailures, failures)
	if burstFailures > 300 || failures > 100 {
		t.Errorf("%d and %d requests failed, expected at most 300 and 100", burstFailures, failures)
	}
	if lineCount := strings.Count(p.getOutput(), "\n"); lineCount > 15 {
		t.Errorf("the log has %d lines, expected at most 15", lineCount)
	}
}
