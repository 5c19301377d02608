package cli

import (
	"encoding/pem"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/zoo/zootest"
)

// registerAndGetInstance runs "usher register" until its instance is listed.
func registerAndGetInstance(t *testing.T, address string, flags ...string) registry.Instance {
	t.Helper()
	zk := zootest.Start(t)
	startCommand(t, append([]string{"register", "--zk", zk, "web", address}, flags...)...)
	reg := connectRegistry(t, zk)
	var instances []registry.Instance
	waitForCondition(t, func() (bool, string) {
		instances = testutil.Must(readService(t.Context(), reg, "web"))[0].Instances
		return len(instances) > 0, "no instance"
	})
	return instances[0]
}

func TestMetadataKeepsItsText(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	flags := []string{"--check", "tcp"}
	for _, value := range []string{`q=say "hi"`, `zone=a, version=v2`, `list=a,b`, `json={"a":"b,c=d"}`, `"csv=x,y=z",n=1`, `size=5",url=/?a=b`} {
		flags = append(flags, "--metadata", value)
	}
	expected := map[string]string{
		"q": `say "hi"`, "zone": "a", "version": "v2", "list": "a,b", "json": `{"a":"b,c=d"}`, "csv": "x,y=z", "n": "1", "size": `5"`, "url": "/?a=b",
	}
	if actual := registerAndGetInstance(t, newListener(t).Addr().String(), flags...).Metadata; !maps.Equal(actual, expected) {
		t.Errorf("metadata = %q, expected %q", actual, expected)
	}
}

func TestHealthCheckSendsHostAndHeaders(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	requireRequest := func(expected string) http.Handler {
		return http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if actual := fmt.Sprint(r.Host, r.Header["X-Token"]); actual != expected {
				t.Errorf("the check sent %s, expected %s", actual, expected)
			}
		})
	}
	plain := httptest.NewServer(requireRequest("shop.test[]"))
	t.Cleanup(plain.Close)
	registerAndGetInstance(t, plain.Listener.Addr().String(), "--protocol", "http", "--route", "/a", "--route", "Shop.test/", "--check-path", "/healthz")

	secure := httptest.NewUnstartedServer(requireRequest(`other.test[a, "b"]`))
	secure.EnableHTTP2 = true
	secure.StartTLS()
	t.Cleanup(secure.Close)
	caFile := writeTempFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw})))
	registerAndGetInstance(t, secure.Listener.Addr().String(), "--protocol", "h2c", "--route", "shop.test/",
		"--check-header", "host: other.test", "--check-header", `X-Token: a, "b"`, "--check-ca-file", caFile, "--check-server-name", "example.com")
}
