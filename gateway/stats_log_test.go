package gateway_test

import (
	"io"
	"log/slog"
	"testing"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/asynclog"
)

func TestStatsCountDroppedLogRecords(t *testing.T) {
	t.Parallel()
	reader, writer := io.Pipe()
	defer reader.Close()
	logger := asynclog.Wrap(slog.New(slog.NewTextHandler(writer, nil)))
	fixture := startGateway(t, gateway.Config{Logger: logger})
	for range 10_000 {
		logger.Warn("record")
	}
	if dropped := fixture.gw.Stats().LogDropped; dropped == 0 || dropped > asynclog.DroppedCount(logger) {
		t.Errorf("LogDropped = %d, expected %d", dropped, asynclog.DroppedCount(logger))
	}
}
