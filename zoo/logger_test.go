package zoo

import (
	"bufio"
	"io"
	"log/slog"
	"strings"
	"testing"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestBlockedLoggerDoesNotPreventReconnection(t *testing.T) {
	t.Parallel()
	proxy := zootest.NewProxy(t, zootest.Start(t))
	logReader, logWriter := io.Pipe()
	client, err := Connect(proxy.Addr(), Config{Logger: slog.New(slog.NewTextHandler(logWriter, nil))})
	testutil.RequireNoError(t, err)
	defer client.Close()
	defer logReader.Close()
	waitForStatus(t, client, func(s Status) bool { return s.State == Connected })
	proxy.Cut()
	waitForStatus(t, client, func(s Status) bool { return s.Epoch > 1 })
	line, err := bufio.NewReader(logReader).ReadString('\n')
	if !strings.Contains(line, "reconnecting") {
		t.Errorf("first log line = %q, %v; expected the reconnection", line, err)
	}
}
