package cluster

import (
	"testing"

	"github.com/usherlb/usher/internal/testutil"
)

type countingRequest struct{ updateCount int }

func (r *countingRequest) OnPickerUpdate() { r.updateCount++ }

func TestPendingQueueNotifiesQueuedRequestsOnce(t *testing.T) {
	var queue PendingQueue
	var queued, removed countingRequest
	queue.Enqueue(&queued, queue.Generation())
	element := queue.Enqueue(&removed, queue.Generation())
	queue.Remove(element)
	queue.notifyAll()
	queue.notifyAll()
	testutil.AssertEqual(t, "updates of the queued request", queued.updateCount, 1)
	testutil.AssertEqual(t, "updates of the removed request", removed.updateCount, 0)
}

func TestPendingQueueRejectsAStaleGeneration(t *testing.T) {
	var queue PendingQueue
	generation := queue.Generation()
	queue.notifyAll()
	element := queue.Enqueue(new(countingRequest), generation)
	testutil.AssertEqual(t, "element", element, nil)
}
