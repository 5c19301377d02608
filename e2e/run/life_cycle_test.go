//go:build unix

package run

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/loadreport"
	"github.com/usherlb/usher/registry"
)

var nodeServerArgs = []string{"--protocol", "http", "--check", "tcp", "--", "node", "testdata/http_server.js"}

func isEmpty(instances []registry.Instance) bool { return len(instances) == 0 }

func TestProgramExitDeregistersAndSetsTheStatus(t *testing.T) {
	f := newFixture(t, "node")
	p, address := f.startInstance(append([]string{"--shutdown-delay", "1h"}, nodeServerArgs...)...)
	if _, err := sendRequest(t.Context(), singleUseClient, http.MethodPost, "http://"+address+"/exit"); err == nil {
		t.Error("a request succeeded although the program exited without a response")
	}
	p.expectExitCode(7)
	f.waitForView("the instance is deregistered", isEmpty)
}

func TestProgramThatFailsAtStartupSetsTheStatus(t *testing.T) {
	f := newFixture(t, "sh")
	f.startUsher("run", "app", "--listen", "127.0.0.1:0", "--", "sh", "-c", "exit 3").expectExitCode(3)
}

func TestKillingUsherKillsTheProgramAndItsChildren(t *testing.T) {
	f := newFixture(t, "node")
	p, _ := f.startInstance("--protocol", "http", "--", "sh", "-c", "node testdata/http_server.js; true")
	p.sendSignal(syscall.SIGKILL)
	p.expectExitCode(-1)
}

func TestSignalsAreForwardedAndSIGTERMIsEnforced(t *testing.T) {
	f := newFixture(t, "sh")
	script := `trap 'echo got HUP' HUP; trap 'echo got TERM' TERM; echo ready; while :; do sleep 0.05; done`
	p := f.startUsher("run", "app", "--listen", "127.0.0.1:0", "--stop-timeout", "300ms", "--", "sh", "-c", script)
	p.waitForOutput("(ready)")
	p.sendSignal(syscall.SIGHUP)
	p.waitForOutput("(got HUP)")
	p.sendSignal(syscall.SIGTERM)
	p.expectExitCode(128 + int(syscall.SIGKILL))
}

func TestProbeIsUnansweredWhileTheProgramIsStalled(t *testing.T) {
	f := newFixture(t, "node")
	_, address := f.startInstance(nodeServerArgs...)
	pid := getProgramPID(t, address)
	sendProbe := func(timeout time.Duration) error {
		_, err := sendRequest(testutil.NewContext(t, timeout), singleUseClient, http.MethodGet, "http://"+address+loadreport.ProbeMethod)
		return err
	}
	isProbeLate := func() bool { return sendProbe(300*time.Millisecond) != nil }
	testutil.RequireNoError(t, sendProbe(testutil.Timeout))

	testutil.WaitUntil(t, "a probe of the stopped program is late", func() bool {
		// The program runs again first, because the proxy may not have had its first ping answered.
		testutil.RequireNoError(t, syscall.Kill(pid, syscall.SIGCONT))
		getProgramPID(t, address)
		testutil.RequireNoError(t, syscall.Kill(pid, syscall.SIGSTOP))
		time.Sleep(50 * time.Millisecond) // The last response counts as activity for 20 ms.
		return isProbeLate()
	})
	testutil.RequireNoError(t, syscall.Kill(pid, syscall.SIGCONT))
	testutil.RequireNoError(t, sendProbe(testutil.Timeout))

	testutil.WaitUntil(t, "a probe of the blocked event loop is late", func() bool {
		_, _ = sendRequest(testutil.NewContext(t, 100*time.Millisecond), singleUseClient, http.MethodGet, "http://"+address+"/block")
		return isProbeLate()
	})
}

func TestUpstreamIsMeteredLimitedAndDrained(t *testing.T) {
	f := newFixture(t, "sh")
	release := make(chan struct{})
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/slow" {
			select {
			case <-release:
			case <-t.Context().Done():
			}
		}
		_, _ = io.WriteString(w, "done")
	}))
	t.Cleanup(upstream.Close)
	p, address := f.startInstance("--protocol", "http", "--upstream", upstream.Listener.Addr().String(), "--concurrency-limit", "1")
	result := make(chan error, 1)
	go func() {
		_, err := sendRequest(t.Context(), singleUseClient, http.MethodPost, "http://"+address+"/slow")
		result <- err
	}()
	f.waitForInstance(address, func(inst registry.Instance) bool {
		return *inst.Load == 1 && *inst.Connections == 1 && inst.Probe && inst.ID != ""
	})
	_, err := sendRequest(t.Context(), singleUseClient, http.MethodPost, "http://"+address)
	if err == nil || !strings.Contains(err.Error(), "503") {
		t.Errorf("a request above the limit returned %v, expected 503", err)
	}

	p.sendSignal(syscall.SIGTERM)
	f.waitForView("the instance is deregistered", isEmpty)
	testutil.WaitUntil(t, "the proxy closes its listener", func() bool {
		_, err := sendRequest(t.Context(), singleUseClient, http.MethodGet, "http://"+address+loadreport.ProbeMethod)
		return err != nil
	})
	close(release)
	testutil.RequireNoError(t, <-result)
	p.expectExitCode(0)
}

func TestUnreachableUpstreamIsDeregisteredBeforeTheNextCheck(t *testing.T) {
	f := newFixture(t, "sh")
	upstream := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(upstream.Close)
	_, address := f.startInstance("--protocol", "http", "--upstream", upstream.Listener.Addr().String(), "--check-interval", "1h")
	upstream.Close()
	_, _ = sendRequest(t.Context(), singleUseClient, http.MethodPost, "http://"+address)
	f.waitForView("the instance is deregistered", isEmpty)
}
