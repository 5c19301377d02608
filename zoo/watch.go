package zoo

import (
	"bytes"
	"context"
	"iter"
	"slices"
)

// Value is the state of a node, as WatchData yields it.
type Value struct {
	Exists bool
	Data   []byte
	Stat   Stat
}

// WatchData yields a node's state immediately, and again whenever the node is created, set or deleted. It
// continues across reconnections and lost sessions. A slow consumer gets the latest state and skips intermediate
// ones. An error ends the sequence: ctx ended, the client was closed, or the node cannot be read.
func (c *Client) WatchData(ctx context.Context, path string) iter.Seq2[Value, error] {
	read := func(watches *Watches) (Value, error) {
		data, stat, err := watches.Get(ctx, path)
		return Value{Exists: err == nil, Data: data, Stat: stat}, ignoreNoNode(err)
	}
	return func(yield func(Value, error) bool) {
		var last *Value
		for v, err := range watchLoop(ctx, c, read) {
			// Zxids restart when an ensemble loses its data.
			if err == nil && last != nil && last.Stat.Mzxid == v.Stat.Mzxid && last.Exists == v.Exists && bytes.Equal(last.Data, v.Data) {
				continue
			}
			last = &Value{Exists: v.Exists, Data: bytes.Clone(v.Data), Stat: v.Stat}
			if !yield(v, err) {
				return
			}
		}
	}
}

// WatchChildren yields the sorted names of a node's children immediately, and again
// whenever they differ. A missing node has none. Otherwise it is like WatchData.
func (c *Client) WatchChildren(ctx context.Context, path string) iter.Seq2[[]string, error] {
	read := func(watches *Watches) ([]string, error) {
		names, _, err := watches.Children(ctx, path)
		slices.Sort(names)
		return names, ignoreNoNode(err)
	}
	return func(yield func([]string, error) bool) {
		var last []string
		first := true
		for names, err := range watchLoop(ctx, c, read) {
			if err == nil && !first && slices.Equal(last, names) {
				continue
			}
			last, first = slices.Clone(names), false
			if !yield(names, err) {
				return
			}
		}
	}
}

// watchLoop yields the result of read whenever it may have changed. It stops after an error.
func watchLoop[T any](ctx context.Context, c *Client, read func(*Watches) (T, error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		yieldAndWait := func() (shouldContinue bool) {
			watches := c.NewWatches()
			defer watches.Close()
			value, err := read(watches)
			if !yield(value, err) || err != nil {
				return false
			}
			_ = watches.Wait(ctx) // The next read reports the error.
			return true
		}
		for shouldContinue := true; shouldContinue; {
			shouldContinue = yieldAndWait()
		}
	}
}
