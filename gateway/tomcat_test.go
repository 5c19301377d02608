package gateway_test

import (
	"bufio"
	"context"
	"flag"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/java"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/zootest"
)

var tomcatFullLength = flag.Bool("tomcat.full", false, "keep Tomcat's event stream idle for 200 s, with default limits")

// startTomcat runs testdata/TomcatServer.java until the test ends, and returns its address.
func startTomcat(t *testing.T) string {
	const classPath = "/usr/share/java/tomcat10-embed-core.jar:/usr/share/java/tomcat10-annotations-api.jar"
	zootest.Need(t, "javac")
	for jar := range strings.SplitSeq(classPath, ":") {
		if _, err := os.Stat(jar); err != nil && os.Getenv("CI") != "true" {
			t.Skipf("this test needs libtomcat10-embed-java: %v", err)
		}
	}
	compiled := testutil.Must(java.ClassPath(classPath).Compile(t.Context(), t.TempDir(), "testdata/TomcatServer.java"))
	server := testutil.Must(compiled.Start(t.Context(), t.Output(), "-Xmx128m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "TomcatServer", t.TempDir()))
	t.Cleanup(server.Close)
	return "127.0.0.1:" + testutil.Must(server.ReadLine())
}

func TestTomcatEventStreamSurvives(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	address := startTomcat(t)
	direct := newHTTPClient(t, protocolHTTP11, address)
	assertText(t, direct.fetch("POST", "/", "abc"), "200 3")

	// Keepalive checks are 150 to 225 ms apart, so idleTime spans more than the 12 that Tomcat allows.
	idleTime, idleLimits := 4*time.Second, gateway.Limits{SilenceTimeout: 300 * time.Millisecond}
	if *tomcatFullLength {
		idleTime, idleLimits = 200*time.Second, gateway.Limits{}
	}
	cancelRequest := func(client httpClient) {
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Millisecond)
		defer cancel()
		summarizeResponse(client.RoundTrip(client.newRequest("GET", "/sleep", nil).WithContext(ctx)))
	}
	for name, c := range map[string]struct {
		limits  gateway.Limits
		disturb func(*testing.T, httpClient)
	}{
		"idle stream": {idleLimits, func(*testing.T, httpClient) { time.Sleep(idleTime) }},
		"sequential cancellations": {disturb: func(_ *testing.T, client httpClient) {
			for range 20 {
				cancelRequest(client)
			}
		}},
		"concurrent cancellations": {disturb: func(_ *testing.T, client httpClient) {
			var callers sync.WaitGroup
			for range 40 {
				callers.Go(func() { cancelRequest(client) })
			}
			callers.Wait()
		}},
		"an upload in single bytes": {disturb: func(t *testing.T, client httpClient) {
			reader, writer := io.Pipe()
			go func() {
				defer writer.Close()
				for range 200 {
					_, _ = writer.Write([]byte{'x'})
					time.Sleep(time.Millisecond)
				}
			}()
			assertText(t, summarizeResponse(client.RoundTrip(client.newRequest("POST", "/", reader))), "200 200")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			// One client connection, so that the requests use the same shard as the event stream.
			client := newHTTPClient(t, protocolH2C, startGatewayForH2C(t, address, gateway.Config{Limits: c.limits}).addr)
			response := client.openResponse(client.newRequest("GET", "/events", nil).WithContext(t.Context()))
			events := bufio.NewReader(response.Body)
			assertText(t, testutil.Must(events.ReadString('\n')), "first\n")

			c.disturb(t, client)
			time.Sleep(300 * time.Millisecond) // Wait for the handlers of cancelled requests to return.
			assertText(t, client.fetch(http.MethodPost, "/", "abcd"), "200 4")
			assertText(t, direct.fetch("GET", "/release", ""), "200 ")
			if event, err := events.ReadString('\n'); event != "second\n" {
				t.Errorf("the stream ended with %q, %v; expected its second event", event, err)
			}
		})
	}
}
