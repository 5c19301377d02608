// Package asynclog decouples logging from a slog.Handler that may block or take
// locks of its own. Records wait in a bounded queue, and the excess is dropped and counted.
package asynclog

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxQueuedRecords bounds the records that wait for a blocked handler.
	maxQueuedRecords = 4096
	// flushTimeout bounds Flush, so that a blocked handler cannot prevent shutdown.
	flushTimeout = time.Second
)

// Wrap returns a logger that never blocks, and that calls the handler of logger
// only from a separate goroutine. A result of Wrap is returned unchanged. The
// owner calls Flush when it closes. Attribute values must not change after they are logged.
func Wrap(logger *slog.Logger) *slog.Logger {
	if _, isWrapped := logger.Handler().(*handler); isWrapped {
		return logger
	}
	return slog.New(&handler{queue: &queue{root: logger.Handler()}, getTarget: logger.Handler})
}

// Flush waits until the queued records of logger are handled, for one second at most.
// It does nothing unless logger is a result of Wrap.
func Flush(logger *slog.Logger) {
	if h, isWrapped := logger.Handler().(*handler); isWrapped {
		h.queue.flush()
	}
}

// DroppedCount returns the number of records that logger dropped because its queue was full.
func DroppedCount(logger *slog.Logger) uint64 {
	if h, isWrapped := logger.Handler().(*handler); isWrapped {
		return h.queue.droppedCount.Load()
	}
	return 0
}

// handler enqueues records. It defers every call of the wrapped handler to the writer goroutine.
type handler struct {
	queue     *queue
	getTarget func() slog.Handler
}

// Enabled is always true. The writer goroutine applies the level of the wrapped handler.
func (h *handler) Enabled(context.Context, slog.Level) bool { return true }

func (h *handler) Handle(ctx context.Context, record slog.Record) error {
	h.queue.enqueue(entry{ctx: context.WithoutCancel(ctx), handler: h, record: record.Clone()})
	return nil
}

func (h *handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return h.derive(func() slog.Handler { return h.getTarget().WithAttrs(attrs) })
}

func (h *handler) WithGroup(name string) slog.Handler {
	return h.derive(func() slog.Handler { return h.getTarget().WithGroup(name) })
}

func (h *handler) derive(newTarget func() slog.Handler) *handler {
	return &handler{queue: h.queue, getTarget: sync.OnceValue(newTarget)}
}

type entry struct {
	ctx     context.Context
	handler *handler
	record  slog.Record
}

// queue has a writer goroutine only while it has entries.
type queue struct {
	root         slog.Handler
	droppedCount atomic.Uint64
	// reportedCount is the part of droppedCount that has been logged. Only the writer uses it.
	reportedCount uint64

	mu         sync.Mutex
	entries    []entry
	writerDone chan struct{} // nil without a writer
}

func (q *queue) enqueue(e entry) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.entries) == maxQueuedRecords {
		q.droppedCount.Add(1)
		return
	}
	q.entries = append(q.entries, e)
	if q.writerDone == nil {
		q.writerDone = make(chan struct{})
		go q.runWriter()
	}
}

func (q *queue) runWriter() {
	for batch := q.takeBatch(); len(batch) > 0; batch = q.takeBatch() {
		for _, e := range batch {
			writeRecord(e.ctx, e.handler.getTarget(), e.record)
		}
		q.reportDropped()
	}
}

// takeBatch removes and returns the queued entries. If there are none, the writer must exit.
func (q *queue) takeBatch() []entry {
	q.mu.Lock()
	defer q.mu.Unlock()
	batch := q.entries
	q.entries = nil
	if len(batch) == 0 {
		close(q.writerDone)
		q.writerDone = nil
	}
	return batch
}

func (q *queue) reportDropped() {
	droppedCount := q.droppedCount.Load()
	if droppedCount == q.reportedCount {
		return
	}
	record := slog.NewRecord(time.Now(), slog.LevelWarn, "log records were dropped because the log output was blocked", 0)
	record.AddAttrs(slog.Uint64("count", droppedCount-q.reportedCount))
	q.reportedCount = droppedCount
	writeRecord(context.Background(), q.root, record)
}

func writeRecord(ctx context.Context, target slog.Handler, record slog.Record) {
	if target.Enabled(ctx, record.Level) {
		_ = target.Handle(ctx, record) // slog.Logger also ignores this error.
	}
}

func (q *queue) flush() {
	q.mu.Lock()
	writerDone := q.writerDone
	q.mu.Unlock()
	if writerDone == nil {
		return
	}
	select {
	case <-writerDone:
	case <-time.After(flushTimeout):
	}
}
