package registry

import (
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/usherlb/usher/zoo"
)

func TestViewBuilderDistinguishesDeregistrationRestartAndExpiry(t *testing.T) {
	const serving, leaving = `{"address":"h:1"}`, `{"address":"h:1","leaving":true}`
	builder, now := newViewBuilder("s", slog.New(slog.DiscardHandler)), time.Now()
	for zxid, step := range []struct {
		description, add, data, remove string
		wait                           time.Duration
		listed, left                   bool
	}{
		{description: "start", add: "a", data: serving, listed: true},
		{description: "leave", add: "a2", data: leaving, remove: "a", left: true},
		{description: "restart while draining", add: "b", data: serving, listed: true},
		{description: "the predecessor ends", remove: "a2", listed: true},
		{description: "a successor starts early", add: "c", data: serving, listed: true},
		{description: "its predecessor leaves late", add: "b2", data: leaving, remove: "b", listed: true},
		{description: "and ends", remove: "b2", listed: true},
		{description: "expiry", remove: "c"},
		{description: "start again", add: "d", data: serving, listed: true},
		{description: "leave in place", add: "d", data: leaving, left: true},
		{description: "end after a long drain", remove: "d", wait: time.Hour, left: true},
		{description: "much later", remove: "other", wait: time.Hour},
	} {
		var update zoo.CacheUpdate
		if step.add != "" {
			update.Changed = []zoo.Child{{Name: step.add, Data: []byte(step.data), Stat: zoo.Stat{Czxid: int64(zxid)}}}
		}
		if step.remove != "" {
			update.Removed = []string{step.remove}
		}
		now = now.Add(step.wait)
		builder.putNative(update, now)
		view, _ := builder.buildView(0, nil, now)
		if hasAddresses("h:1")(view) != step.listed || len(view.Instances) > 1 || slices.Contains(view.Left, "h:1") != step.left {
			t.Fatalf("%s: got %+v", step.description, view)
		}
	}
}

func TestDeadbandFilterPublishesLargeOrStableChanges(t *testing.T) {
	var filter deadbandFilter
	published := 0
	var writes []int
	for _, sample := range []int{0, 0, 100, 103, 98, 105, 97, 200, 190, 190, 190, 190, 1, 0, 0, 0, 0} {
		isPublished := filter.addSample(&published, &sample)
		if isPublished {
			published, writes = sample, append(writes, sample)
		}
	}
	if expected := []int{100, 200, 190, 1, 0}; !slices.Equal(writes, expected) {
		t.Errorf("wrote %v, expected %v", writes, expected)
	}
}
