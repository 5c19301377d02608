package coord

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/usherlb/usher/zoo"
)

// configState is one snapshot of an application's znode and its children.
type configState struct {
	parent zoo.Stat
	data   []byte
	values map[string]string
	stats  map[string]zoo.Stat
}

func (s configState) exists() bool { return s.parent != zoo.Stat{} }

// watchState calls onState with the state whenever it may have changed, until onState returns false.
func (c *Config) watchState(ctx context.Context, onState func(configState) bool) error {
	return waitUntil(ctx, c.z, func(w *zoo.Watches) (bool, error) {
		// The watches are set first, so any change that the read misses fires one.
		if _, _, err := w.Exists(ctx, c.path); err != nil {
			return false, err
		}
		keys, _, err := w.Children(ctx, c.path)
		if err != nil && !errors.Is(err, zoo.ErrNoNode) {
			return false, err
		}
		for _, key := range keys[:min(len(keys), maxConfigKeys)] {
			if _, _, err := w.Remains(ctx, c.path+"/"+key); err != nil {
				return false, err
			}
		}
		state, err := c.read(ctx)
		return err == nil && !onState(state), err
	})
}

// read scans until two consecutive scans on one connection agree. The result is then a snapshot
// of the instant between them, regardless of which program writes the keys.
func (c *Config) read(ctx context.Context) (configState, error) {
	for {
		var first, second configState
		err := readLatest(ctx, c.z, c.path, func() (err error) {
			first, err = c.scan(ctx)
			if err == nil {
				second, err = c.scan(ctx)
			}
			return err
		})
		if err != nil {
			return configState{}, err
		}
		if first.parent == second.parent && maps.Equal(first.stats, second.stats) {
			return second, nil
		}
	}
}

// scan reads the keys individually, so it may observe part of a transaction.
func (c *Config) scan(ctx context.Context) (configState, error) {
	state := configState{values: map[string]string{}, stats: map[string]zoo.Stat{}}
	keys, _, err := c.z.Children(ctx, c.path)
	switch {
	case errors.Is(err, zoo.ErrNoNode):
		return state, nil
	case err != nil:
		return state, err
	case len(keys) > maxConfigKeys:
		return state, fmt.Errorf("coord: read %s: %w", c.path, newTooManyKeysError(len(keys)))
	}
	nodes, err := getChildren(ctx, c.z, c.path, keys)
	if err != nil {
		return state, err
	}
	for _, node := range nodes {
		if node.Err == nil {
			state.values[node.Name], state.stats[node.Name] = string(node.Data), node.Stat
		}
	}
	state.data, state.parent, err = c.z.Get(ctx, c.path)
	return state, ignoreNoNode(err)
}
