package events

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/usherlb/usher/registry"
)

func TestEventHistoryIsBounded(t *testing.T) {
	t.Parallel()
	var history History
	history.record(Event{Kind: KindExpiry})
	for i := range maxQueuedEvents + 10 {
		history.record(Event{Kind: KindEjection, Message: fmt.Sprint(i)})
	}
	events, lastID := history.ListAfter(0)
	if len(events) != maxQueuedEvents+1 || events[0].Kind != KindExpiry || events[1].Message != "10" || events[maxQueuedEvents].ID != lastID {
		t.Fatalf("%d events, from %+v to %+v; last ID %d", len(events), events[0], events[len(events)-1], lastID)
	}
	history.record(Event{Message: strings.Repeat("é", maxEventMessageBytes)})
	if events, _ = history.ListAfter(lastID); len(events) != 1 || len(events[0].Message) > maxEventMessageBytes+len("...") {
		t.Errorf("events after %d = %+v", lastID, events)
	}
}

func TestDeparturesAreBounded(t *testing.T) {
	t.Parallel()
	var m membership
	now := time.Now()
	for i := range maxDepartures + 10 {
		address := fmt.Sprint("host:", i)
		m.add("orders", &registry.Instance{Address: address}, now)
		m.remove("orders", address, KindExit, now)
	}
	if len(m.byAddress) != maxDepartures {
		t.Errorf("%d addresses are retained, expected %d", len(m.byAddress), maxDepartures)
	}
	m.evict(now.Add(departureRetention))
	if len(m.byAddress) != 0 {
		t.Errorf("%d addresses outlive the retention", len(m.byAddress))
	}
}

func TestAddressReuseDetection(t *testing.T) {
	t.Parallel()
	// A step is "+service[:id]" (registers), "-service" (leaves), "down", "up" (dials of orders) or "wait".
	for steps, isExpected := range map[string]bool{
		"+orders -orders +billing +orders":                   true,
		"+orders -orders +orders +billing":                   true,
		"+orders down +billing up":                           true,
		"+orders:1 -orders +billing:2 +orders:1":             true,
		"+orders -orders +billing +orders -orders +orders":   true,
		"+orders +billing":                                   false,
		"+orders -orders +billing":                           false,
		"+orders -orders +orders wait +billing":              false,
		"+orders:1 -orders +billing:2 +orders:3":             false,
		"+orders +billing -orders -billing +billing +orders": false,
		"+orders -orders +billing +orders -billing +billing": false,
	} {
		const address = "host:1"
		var m membership
		now := time.Now()
		for step := range strings.FieldsSeq(steps) {
			service, id, _ := strings.Cut(step[1:], ":")
			switch {
			case step[0] == '+':
				m.add(service, &registry.Instance{Address: address, ID: id}, now)
			case step[0] == '-':
				m.remove(service, address, KindExit, now)
			case step == "wait":
				now = now.Add(reuseWindow)
			default:
				m.setReachable("orders", address, step == "up", now)
			}
		}
		if _, isReported := m.getReuse(m.findListing("orders", address)); isReported != isExpected {
			t.Errorf("%s: reported = %v, expected %v", steps, isReported, isExpected)
		}
	}
}
