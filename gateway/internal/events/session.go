package events

import (
	"context"
	"fmt"
	"time"

	"github.com/usherlb/usher/zoo"
)

// WatchSession records the start of the gateway, and then the ZooKeeper outages of client until ctx ends.
func (h *History) WatchSession(ctx context.Context, client *zoo.Client) {
	h.record(Event{Kind: KindStart, Message: "gateway started"})
	var connected zoo.Status  // the latest with state Connected
	var outageStart time.Time // zero unless an outage has been recorded
	for {
		status, changed := client.Status()
		if status.State == zoo.Closed {
			return
		}
		// A short outage may show only as a new epoch.
		wasInterrupted := connected.Epoch > 0 && (status.State != zoo.Connected || status.Epoch != connected.Epoch)
		if outageStart.IsZero() && (wasInterrupted || status.Err != nil) {
			outageStart = status.Since
			h.record(Event{Kind: KindZooKeeper, Warning: true, Message: describeOutage(status)})
		}
		if status.State == zoo.Connected {
			if !outageStart.IsZero() {
				h.record(Event{Kind: KindZooKeeper, Message: describeReconnection(connected, status, outageStart)})
			}
			connected, outageStart = status, time.Time{}
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

func describeOutage(status zoo.Status) string {
	if status.Err != nil {
		return "ZooKeeper is unreachable: " + status.Err.Error()
	}
	return "the connection to ZooKeeper was lost"
}

func describeReconnection(previous, current zoo.Status, outageStart time.Time) string {
	message := fmt.Sprintf("connected to ZooKeeper after %v", current.Since.Sub(outageStart).Round(100*time.Millisecond))
	if previous.Session != 0 && previous.Session != current.Session {
		message += "; the session had expired"
	}
	return message
}
