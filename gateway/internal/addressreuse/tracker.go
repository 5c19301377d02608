// Package addressreuse detects that an address has passed from an instance of one service to an instance of
// another, so that the gateway stops sending the first service's requests there.
package addressreuse

import (
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/usherlb/usher/internal/retention"
	"github.com/usherlb/usher/registry"
)

const (
	// defaultExpiryDelay is how long a dead process stays listed under the default session timeout.
	defaultExpiryDelay = 15 * time.Second
	// maxExpiryDelay is how long it stays listed under the longest common session timeout, which is Dubbo's 60 seconds.
	maxExpiryDelay = 90 * time.Second
	// sameSessionSkew bounds the delay between the views that show two changes made by one session.
	sameSessionSkew = time.Second
)

// ViewKey identifies a view: a service of the catalog, or a configured service in an external layout.
type ViewKey struct {
	Service    string
	IsExternal bool
}

// registration is the history of one address in one view. Its times are on the monotonic clock that Tracker's methods receive.
type registration struct {
	key ViewKey
	// instances are the variants at the address when it was last listed.
	instances            []registry.Instance
	isListed             bool
	isConfirmed          bool          // by ZooKeeper, rather than by a snapshot
	isRepeated           bool          // the view had listed the address before listedAt
	listedAt, unlistedAt time.Duration // listedAt is 0 if it was first seen in a snapshot
	unconfirmedAt        time.Duration // when isConfirmed last became false
	// colocated holds the views in which the same process was seen to register.
	colocated map[ViewKey]bool
	isStale   bool
}

// Tracker detects addresses that have passed from one service to another. It is not safe for concurrent use.
type Tracker struct {
	getDialFailure func(key ViewKey, address string) time.Duration

	views         map[ViewKey]*registry.View
	registrations map[string][]*registration // by normalizeAddress
	// pending holds the keys of registrations that the next Evaluate must consider.
	pending map[string]bool
	// staleAddresses holds, by view, the addresses that now belong to another service.
	staleAddresses map[ViewKey]map[string]bool
}

// NewTracker returns an empty Tracker. getDialFailure returns when the service of a view last failed to connect to an address, or 0.
func NewTracker(getDialFailure func(ViewKey, string) time.Duration) *Tracker {
	return &Tracker{
		getDialFailure: getDialFailure, views: map[ViewKey]*registry.View{}, registrations: map[string][]*registration{},
		pending: map[string]bool{}, staleAddresses: map[ViewKey]map[string]bool{},
	}
}

func normalizeAddress(address string) string {
	if port, isLocalhost := strings.CutPrefix(address, "localhost:"); isLocalhost {
		return "127.0.0.1:" + port
	}
	return address
}

func isConfirmed(view *registry.View) bool { return view.Restored.IsZero() && view.Err == nil }

// ObserveView records the current view of key. A nil view lists nothing.
func (t *Tracker) ObserveView(key ViewKey, view *registry.View, now time.Duration) {
	old := t.views[key]
	if view == nil {
		delete(t.views, key)
	} else {
		t.views[key] = view
	}
	if view == old || view.EqualIgnoringLoad(old) && isConfirmed(view) == isConfirmed(old) {
		return
	}
	listed := groupByAddress(view)
	for address, instances := range listed {
		t.recordListed(key, address, instances, isConfirmed(view), now)
	}
	for address := range groupByAddress(old) {
		if listed[address] == nil {
			t.recordUnlisted(key, address, now)
		}
	}
}

// ViewKeys yields the keys that have a view. The caller may call ObserveView during the iteration.
func (t *Tracker) ViewKeys() iter.Seq[ViewKey] { return maps.Keys(t.views) }

func groupByAddress(view *registry.View) map[string][]registry.Instance {
	if view == nil {
		return nil
	}
	groups := make(map[string][]registry.Instance, len(view.Instances))
	for _, inst := range view.Instances {
		groups[inst.Address] = append(groups[inst.Address], inst)
	}
	return groups
}

func (t *Tracker) findRegistration(key ViewKey, address string) *registration {
	for _, r := range t.registrations[normalizeAddress(address)] {
		if r.key == key && r.getAddress() == address {
			return r
		}
	}
	return nil
}

func (t *Tracker) recordListed(key ViewKey, address string, instances []registry.Instance, isConfirmed bool, now time.Duration) {
	normalized := normalizeAddress(address)
	r := t.findRegistration(key, address)
	isRepeated := r != nil
	if r == nil {
		r = &registration{key: key, colocated: map[ViewKey]bool{}}
		t.registrations[normalized] = append(t.registrations[normalized], r)
	}
	isNew := !r.isListed || r.instances[0].ID != instances[0].ID
	if isNew && isConfirmed {
		r.listedAt, r.isRepeated = now, isRepeated
	}
	if isNew || r.isConfirmed != isConfirmed {
		t.pending[normalized] = true
	}
	if r.isConfirmed && !isConfirmed {
		r.unconfirmedAt = now
	}
	r.instances, r.isListed, r.isConfirmed = instances, true, isConfirmed
}

// recordUnlisted also infers which other registrations are of the same process: those that coexisted with this
// one for longer than a dead process stays listed, and those that began and ended together with it.
func (t *Tracker) recordUnlisted(key ViewKey, address string, now time.Duration) {
	normalized := normalizeAddress(address)
	r := t.findRegistration(key, address)
	r.isListed, r.unlistedAt = false, now
	t.pending[normalized] = true
	for _, other := range t.registrations[normalized] {
		hasCoexisted := other.isListed && r.isConfirmed && other.isConfirmed && r.listedAt > 0 && other.listedAt > 0 &&
			now-max(r.listedAt, other.listedAt) > maxExpiryDelay
		isSimultaneous := !other.isListed && now-other.unlistedAt < sameSessionSkew &&
			(r.listedAt-other.listedAt).Abs() < sameSessionSkew && r.listedAt <= other.unlistedAt &&
			t.getDialFailure(other.key, other.getAddress()) <= other.listedAt
		if other != r && (hasCoexisted || isSimultaneous) {
			r.colocated[other.key], other.colocated[r.key] = true, true
		}
	}
}

func (r *registration) getAddress() string { return r.instances[0].Address }

func (r *registration) isSameProcess(other *registration) bool {
	a, b := &r.instances[0], &other.instances[0]
	return a.Service == b.Service || a.ID != "" && a.ID == b.ID || r.colocated[other.key]
}

// isSuperseded reports whether other shows that r's address has passed to another service.
func (t *Tracker) isSuperseded(r, other *registration, now time.Duration) bool {
	isNewer := other.listedAt > r.listedAt
	switch {
	case r.isSameProcess(other):
		return false
	case !r.isListed:
		return other.isListed || isNewer
	case !isNewer:
		return false
	case !r.isConfirmed:
		return other.listedAt > r.unconfirmedAt
	}
	// A dead process is listed until its session expires. If r outlasts that, one process serves both services.
	failedAt := t.getDialFailure(r.key, r.getAddress())
	return !other.isRepeated && failedAt > r.listedAt && failedAt > other.listedAt-defaultExpiryDelay && now < other.listedAt+defaultExpiryDelay
}

// Transition reports that an address in a view has become stale (it now belongs to another service), or is no longer stale.
type Transition struct {
	Key     ViewKey
	Address string
	IsStale bool
	// IsListed is true if the view still lists Address.
	IsListed bool
	// Instances are the variants at Address when it was last listed.
	Instances []registry.Instance
}

// Evaluate returns the transitions since its previous call.
func (t *Tracker) Evaluate(now time.Duration) (transitions []Transition) {
	for address := range t.pending {
		delete(t.pending, address)
		registrations := t.registrations[address]
		for _, r := range registrations {
			isStale := slices.ContainsFunc(registrations, func(other *registration) bool { return t.isSuperseded(r, other, now) })
			// An unlisted registration stays stale, unless it has just been found to belong to the same process as the others.
			isStale = isStale || r.isStale && !r.isListed && (len(r.colocated) == 0 || now-r.unlistedAt > sameSessionSkew)
			if isStale != r.isStale {
				t.setStale(r, isStale)
				transitions = append(transitions, Transition{r.key, r.getAddress(), isStale, r.isListed, r.instances})
			}
		}
	}
	return transitions
}

func (t *Tracker) setStale(r *registration, isStale bool) {
	r.isStale = isStale
	addresses := t.staleAddresses[r.key]
	switch {
	case isStale && addresses == nil:
		t.staleAddresses[r.key] = map[string]bool{r.getAddress(): true}
	case isStale:
		addresses[r.getAddress()] = true
	default:
		delete(addresses, r.getAddress())
		if len(addresses) == 0 {
			delete(t.staleAddresses, r.key)
		}
	}
}

// Expire removes the registrations that have been unlisted for retention.HistoryPeriod,
// and makes the next Evaluate reconsider the listed ones that are stale.
func (t *Tracker) Expire(now time.Duration) {
	for address, registrations := range t.registrations {
		registrations = slices.DeleteFunc(registrations, func(r *registration) bool {
			isExpired := !r.isListed && now-r.unlistedAt > retention.HistoryPeriod
			if isExpired {
				t.setStale(r, false)
			}
			return isExpired
		})
		t.registrations[address] = registrations
		if slices.ContainsFunc(registrations, func(r *registration) bool { return r.isListed && r.isStale }) {
			t.pending[address] = true
		}
		if len(registrations) == 0 {
			delete(t.registrations, address)
		}
	}
}

// ExcludeStale returns view with its stale addresses moved to Left, so that a pool does not retain them as expired instances.
func (t *Tracker) ExcludeStale(key ViewKey, view *registry.View) *registry.View {
	stale := t.staleAddresses[key]
	if len(stale) == 0 {
		return view
	}
	filtered := *view
	filtered.Instances = slices.DeleteFunc(slices.Clone(view.Instances), func(inst registry.Instance) bool { return stale[inst.Address] })
	filtered.Left = slices.AppendSeq(slices.Clone(view.Left), maps.Keys(stale))
	slices.Sort(filtered.Left)
	filtered.Left = slices.Compact(filtered.Left)
	return &filtered
}
