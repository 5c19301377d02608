package cli

import (
	"strings"
	"testing"

	"github.com/usherlb/usher/internal/cli/exit"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestRmDeletesOnlyAnEmptyService(t *testing.T) {
	t.Parallel()
	zk := zootest.Start(t)
	client := connectRegistry(t, zk).Zoo()
	znode := testutil.Must(client.Create(t.Context(), "/servers/orders/one", []byte(`{"address":"localhost:1"}`), zoo.Ephemeral, zoo.WithParents()))
	assertRm := func(expectedCode int, expectedText string) {
		t.Helper()
		code, stdout, stderr := runUsher(t, "rm", "--zk", zk, "orders")
		if code != expectedCode || !strings.Contains(stdout+stderr, expectedText) {
			t.Errorf("usher rm = %d, %q, %q; expected %d with %q", code, stdout, stderr, expectedCode, expectedText)
		}
	}
	assertRm(exit.Failure, "still has instances")
	if err := client.Delete(t.Context(), znode, zoo.AnyVersion); err != nil {
		t.Fatal(err)
	}
	assertRm(exit.OK, "removed orders")
	assertRm(exit.Failure, `there is no service "orders"`)
}
