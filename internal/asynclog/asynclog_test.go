package asynclog

import (
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestRecordsKeepOrderAttributesAndLevel(t *testing.T) {
	var output strings.Builder
	logger := Wrap(slog.New(slog.NewTextHandler(&output, nil)))
	logger.Info("first")
	logger.Debug("filtered")
	logger.With("service", "orders").WithGroup("endpoint").Warn("second", "port", 80)
	Flush(logger)

	lines := strings.Split(strings.TrimSpace(output.String()), "\n")
	if len(lines) != 2 || !strings.HasSuffix(lines[0], "msg=first") || !strings.HasSuffix(lines[1], "msg=second service=orders endpoint.port=80") {
		t.Errorf("unexpected output:\n%s", output.String())
	}
}

func TestBlockedOutputDropsAndCountsRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const excessCount = 7
		reader, writer := io.Pipe()
		logger := Wrap(slog.New(slog.NewTextHandler(writer, nil)))
		logger.Info("blocks the writer")
		synctest.Wait()
		for range maxQueuedRecords + excessCount {
			logger.Info("queued")
		}
		if droppedCount := DroppedCount(logger); droppedCount != excessCount {
			t.Errorf("DroppedCount = %d, expected %d", droppedCount, excessCount)
		}
		start := time.Now()
		Flush(logger)
		if elapsed := time.Since(start); elapsed != flushTimeout {
			t.Errorf("Flush took %v, expected %v", elapsed, flushTimeout)
		}

		var output strings.Builder
		go func() { _, _ = io.Copy(&output, reader) }()
		Flush(logger)
		_ = writer.Close()
		synctest.Wait()
		if count := strings.Count(output.String(), "msg=queued"); count != maxQueuedRecords {
			t.Errorf("%d records were written, expected %d", count, maxQueuedRecords)
		}
		if !strings.Contains(output.String(), fmt.Sprintf(`blocked" count=%d`, excessCount)) {
			t.Error("the dropped records were not reported")
		}
	})
}
