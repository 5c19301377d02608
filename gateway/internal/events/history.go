package events

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/usherlb/usher/gateway/internal/accesslog"
	"github.com/usherlb/usher/stats"
)

const (
	// maxQueuedEvents bounds each eventQueue.
	maxQueuedEvents = 2500
	// maxEventMessageBytes bounds Event.Message.
	maxEventMessageBytes = 512
)

// eventQueue holds the newest events, oldest first.
type eventQueue []Event

func (q *eventQueue) push(event Event) {
	if len(*q) == maxQueuedEvents {
		*q = (*q)[1:]
	}
	*q = append(*q, event)
}

func (q eventQueue) sliceAfter(afterID uint64) []Event {
	return q[sort.Search(len(q), func(i int) bool { return q[i].ID > afterID }):]
}

// History is the event history, and the instance state that derives from it.
// The zero value is ready for use. Its methods may be called under any other lock.
type History struct {
	mu sync.Mutex
	// Health events have their own queue, so that a flapping instance cannot evict the other kinds.
	healthEvents, otherEvents eventQueue
	lastID                    uint64
	membership                membership
}

func (h *History) record(event Event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.recordLocked(event)
}

func (h *History) recordLocked(event Event) {
	event.Time = time.Now()
	if h.lastID == 0 {
		h.lastID = uint64(event.Time.UnixMicro())
	}
	h.lastID++
	event.ID = h.lastID
	if len(event.Message) > maxEventMessageBytes {
		event.Message = accesslog.TruncateUTF8(event.Message, maxEventMessageBytes) + "..."
	}
	switch event.Kind {
	case KindDown, KindEjection, KindRecovery:
		h.healthEvents.push(event)
	default:
		h.otherEvents.push(event)
	}
}

// ListAfter returns the events whose ID exceeds afterID, oldest first, and the newest ID.
func (h *History) ListAfter(afterID uint64) (events []Event, lastID uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	events = slices.Concat(h.healthEvents.sliceAfter(afterID), h.otherEvents.sliceAfter(afterID))
	slices.SortFunc(events, func(a, b Event) int { return cmp.Compare(a.ID, b.ID) })
	return events, h.lastID
}

// RecordConflict records a new route conflict.
func (h *History) RecordConflict(c stats.RouteConflict) {
	h.record(Event{
		Kind: KindConflict, Service: c.ShadowedService, Warning: true,
		Message: fmt.Sprintf("declares the route %s, but its requests go to %s", c.Route, c.ActiveService),
	})
}

// RecordReload records a reload, which failed if err is not nil.
func (h *History) RecordReload(err error) {
	if err != nil {
		h.record(Event{Kind: KindReload, Warning: true, Message: "reload failed, and the previous configuration stays: " + err.Error()})
		return
	}
	h.record(Event{Kind: KindReload, Message: "configuration reloaded"})
}
