package embedded_test

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/embedded"
	"github.com/usherlb/usher/zoo/zootest"
)

func runProgram(t *testing.T, stdin, program string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*clientTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdin, cmd.WaitDelay = strings.NewReader(stdin), clientTimeout
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", program, err, output)
	}
	return string(output)
}

func TestZkCli(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	const zkCli = "/usr/share/zookeeper/bin/zkCli.sh"
	zootest.Need(t, zkCli)
	addr, _ := startEmbeddedServer(t, embedded.Config{})
	output := runProgram(t, `create /app one
create -s -e /app/n- two
create -c /app/box
set -v 0 /app changed
get -s -w /app
ls /app
set /app again
addauth digest app:secret
create /private x auth::cdrwa
getAcl /private
create /old
create /old/child
deleteall /old
quit
`, zkCli, "-server", addr)
	for _, expected := range []string{
		"Created /app/n-0000000000", "changed\n", "dataVersion = 1", "numChildren = 2", "[box, n-0000000000]",
		"type:NodeDataChanged path:/app", "'digest,'app:", "Created /old/child",
	} {
		if !strings.Contains(output, expected) {
			t.Errorf("no %q in:\n%s", expected, output)
		}
	}
	c := connectClient(t, addr)
	testutil.AssertEqual(t, "node after deleteall", getStat(c, "/old"), nil)
	testutil.AssertEqual(t, "ephemeral node after quit", getStat(c, "/app/n-0000000000"), nil)
}

func TestKazoo(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	const python = "/usr/bin/python3"
	zootest.Need(t, python)
	importErr := exec.Command(python, "-c", "import kazoo").Run()
	if importErr != nil && os.Getenv("CI") != "true" {
		t.Skip("this test needs python3-kazoo")
	}
	addr, _ := startEmbeddedServer(t, embedded.Config{})
	runProgram(t, "", python, "testdata/kazoo_client.py", addr)
	data, _, err := connectClient(t, addr).Get("/done")
	testutil.AssertEqual(t, "the script's last write", string(testutil.Must(data, err)), "by kazoo")
}
