package registry

import (
	"context"

	"github.com/usherlb/usher/zoo"
)

// Layout maps instances to the znodes of another ecosystem, and back. Packages dubbo, curator and kratos implement
// it. This package provides watching, re-registration and snapshots. A nil Layout means the native one.
type Layout interface {
	layoutReader

	// Encode validates inst and returns its znodes, without I/O. The instance has its defaults and Started filled in.
	// Encode is called again at every update, and should return equal nodes for equal instances.
	Encode(inst Instance) (NodeSet, error)
}

// AdaptiveLayout is a Layout whose encoding depends on other znodes, such as operators' rules.
type AdaptiveLayout interface {
	Layout

	// Adapt opens watches of those znodes on wc. It must not block. Whenever wc would build a view, getLayout is called
	// as one of its callbacks, and the result encodes the instance. Until the first call the instance is not registered
	// in this layout. Adapt is called again if the instance's address or methods change.
	Adapt(inst Instance, wc *WatchContext) (getLayout func() Layout)
}

// layoutReader is the read side of a Layout.
type layoutReader interface {
	// ID identifies the layout and the options that affect reading, such as "curator /services". Watchers share
	// reads and snapshots when their IDs are equal. It fails if the options are invalid.
	ID() (string, error)
	// Indexes returns the znodes whose children name the services.
	Indexes() []Index
	// StartWatch opens the watches of one service on wc. It must not block.
	StartWatch(service string, wc *WatchContext)
}

// Index is a znode whose children name services. Several may name the same one.
type Index struct {
	Path string
	// Service maps a child's name to a service name, or to "" to skip it. If nil, the two names are equal.
	Service func(child string) string
}

// NodeSet is the znodes that register one instance in a layout.
type NodeSet struct {
	// Prepare, if set, writes the persistent znodes that Nodes depend on. It runs before every
	// write of a node, so also after the ensemble has lost its data, and is retried if it fails.
	// It must be idempotent and safe for concurrent use.
	Prepare func(ctx context.Context, z *zoo.Client) error
	// Nodes holds the data of ephemeral znodes, by path. Their parents are created
	// as needed. They are removed as soon as the instance leaves.
	Nodes map[string][]byte
}

// WatchOption configures Watch and WatchAll.
type WatchOption func(*watchKey)

// From reads services from layout, in place of the native one.
func From(layout Layout) WatchOption {
	return func(key *watchKey) {
		if layout != nil {
			key.layout = layout
		}
	}
}

// AlsoIn also registers the instance in layout. It may be given several times.
func AlsoIn(layout Layout) RegisterOption {
	return func(r *Registration) {
		if layout != nil {
			r.layouts = append(r.layouts, layout)
		}
	}
}

// OnlyIn is like AlsoIn, but omits the native znode.
func OnlyIn(layout Layout) RegisterOption {
	return func(r *Registration) {
		AlsoIn(layout)(r)
		r.isExternalOnly = layout != nil
	}
}

// watchKey identifies one service of a layout, or all of them.
type watchKey struct {
	layout   layoutReader
	layoutID string
	service  string
}

func newWatchKey(opts []WatchOption) (key watchKey, err error) {
	key.layout = nativeLayout{}
	for _, opt := range opts {
		opt(&key)
	}
	key.layoutID, err = key.layout.ID()
	return key, err
}

func (key watchKey) isExternal() bool { return key.layoutID != nativeID }

// String returns the key's text, for messages and as a map key.
func (key watchKey) String() string {
	if key.isExternal() {
		return key.layoutID + " [" + key.service + "]"
	}
	return getServicePath(key.service)
}
