package coord

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/usherlb/usher/zoo"
)

// Group is a set of live members, each with a T. As in Curator's GroupMember, a
// member is an ephemeral child named after its id. Its data is JSON.
type Group[T any] struct {
	z      *zoo.Client
	path   string
	caches *zoo.CacheSet
}

// Member is one member of a group.
type Member[T any] struct {
	ID    string
	Value T
	// Err is the error from reading the member's data as a T. It does not affect membership.
	Err error
}

// NewGroup returns the group at path.
func NewGroup[T any](z *zoo.Client, path string) *Group[T] {
	return &Group[T]{z: z, path: path, caches: zoo.NewCacheSet(z)}
}

// Membership keeps a member in its group, rejoining after a lost session, until Leave.
type Membership[T any] struct{ node *zoo.Node }

// Join adds a member and waits until its node exists. It replaces a member with the same id,
// such as its own crashed predecessor. After an error it has not joined.
func (g *Group[T]) Join(ctx context.Context, id string, value T) (*Membership[T], error) {
	data, err := json.Marshal(value)
	if err == nil {
		err = checkChildName("id", id)
	}
	if err != nil {
		return nil, fmt.Errorf("coord: join %s: %w", g.path, err)
	}
	node := g.z.KeepNodeAt(g.path+"/"+id, data, nil)
	if err := node.Wait(ctx); err != nil {
		ctx, cancel := cleanupContext(ctx, g.z)
		defer cancel()
		if status, _ := g.z.Status(); status.State != zoo.Connected {
			cancel()
		}
		_ = node.Close(ctx) // The removal continues in the background.
		return nil, err
	}
	return &Membership[T]{node}, nil
}

// Set changes the member's value. If ctx ends first, the change is still applied in the background.
func (m *Membership[T]) Set(ctx context.Context, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return fmt.Errorf("coord: set a member's value: %w", err)
	}
	m.node.Set(data)
	return m.node.Wait(ctx)
}

// Leave removes the member. If ctx ends first, the removal continues in the background.
func (m *Membership[T]) Leave(ctx context.Context) error { return m.node.Close(ctx) }

// Members returns the members, sorted by id.
func (g *Group[T]) Members(ctx context.Context) (members []Member[T], err error) {
	err = readLatest(ctx, g.z, g.path, func() (err error) {
		for members, err = range g.Watch(ctx) {
			break
		}
		return err
	})
	return members, err
}

// Watch yields the members, sorted by id, immediately and after every change, across reconnections and lost
// sessions. Their values must not be modified. A slow consumer gets the latest state. An error ends the
// sequence: ctx ended, the client was closed, or the group cannot be read.
func (g *Group[T]) Watch(ctx context.Context) iter.Seq2[[]Member[T], error] {
	return func(yield func([]Member[T], error) bool) {
		r := &memberCache[T]{members: map[string]Member[T]{}, changed: make(chan struct{}, 1)}
		defer g.caches.Watch(g.path, r.apply).Close()
		for {
			status, statusChanged := g.z.Status()
			if status.State == zoo.Closed {
				yield(nil, fmt.Errorf("coord: watch %s: %w", g.path, zoo.ErrClosed))
				return
			}
			select {
			case <-r.changed:
				members, err := r.list()
				shouldContinue := yield(members, err)
				if !shouldContinue || err != nil {
					return
				}
			case <-statusChanged:
			case <-ctx.Done():
				yield(nil, fmt.Errorf("coord: watch %s: %w", g.path, ctx.Err()))
				return
			}
		}
	}
}

// memberCache accumulates a cache's updates for a reader that may be slower.
type memberCache[T any] struct {
	changed chan struct{}

	mu      sync.Mutex // guards the fields below
	members map[string]Member[T]
	err     error
}

func (r *memberCache[T]) apply(update zoo.CacheUpdate) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.err = update.Err
	for _, id := range update.Removed {
		delete(r.members, id)
	}
	for _, child := range update.Changed {
		member := Member[T]{ID: child.Name, Err: child.Err}
		if len(child.Data) > 0 {
			member.Err = json.Unmarshal(child.Data, &member.Value)
		}
		r.members[child.Name] = member
	}
	select {
	case r.changed <- struct{}{}:
	default:
	}
}

func (r *memberCache[T]) list() ([]Member[T], error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err != nil {
		return nil, r.err
	}
	return slices.SortedFunc(maps.Values(r.members), func(a, b Member[T]) int { return strings.Compare(a.ID, b.ID) }), nil
}
