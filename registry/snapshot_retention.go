package registry

import (
	"slices"
	"time"

	"github.com/usherlb/usher/internal/retention"
)

// expiryGuard keeps instances in the snapshot for retention.Period after a mass expiry or data
// loss, so that they can register again. Otherwise, a restart during a subsequent ZooKeeper outage
// would find no instances. It is not safe for concurrent use.
type expiryGuard struct {
	savedViews    []*View
	retainedSince map[string]time.Time // when retention began, by service
}

// mergeExpired returns the views to save: live, plus the retained instances.
func (g *expiryGuard) mergeExpired(live []*View, now time.Time) []*View {
	views := slices.Clone(live)
	indexByService := make(map[string]int, len(live))
	known := retention.KnownAddresses{} // registered under any service
	for i, view := range live {
		indexByService[view.Service] = i
		for j := range view.Instances {
			known.Add(view.Instances[j].Address)
		}
	}
	since := map[string]time.Time{}
	for _, old := range g.savedViews {
		retained := View{
			Service: old.Service, Created: old.Created, Tags: old.Tags, Conditions: old.Conditions,
			Settings: old.Settings, settingsModified: old.settingsModified,
		}
		i, exists := indexByService[old.Service]
		if exists {
			retained = *live[i]
		}
		var expired []Instance
		for _, inst := range old.Instances {
			if _, isDeregistered := slices.BinarySearch(retained.Left, inst.Address); !isDeregistered && known.IsExpired(inst.Address) {
				expired = append(expired, inst)
			}
		}
		startedAt, isRetaining := g.retainedSince[old.Service]
		if !isRetaining {
			startedAt = now
		}
		if !retention.IsMassExpiry(len(expired), len(retained.Instances)) || now.Sub(startedAt) >= retention.Period {
			continue
		}
		since[old.Service] = startedAt
		retained.Instances = slices.Concat(retained.Instances, expired)
		if exists {
			views[i] = &retained
		} else {
			views = append(views, &retained)
		}
	}
	g.savedViews, g.retainedSince = views, since
	return views
}
