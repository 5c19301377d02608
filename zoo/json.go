package zoo

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"

	"github.com/usherlb/usher/internal/bom"
)

// GetJSON decodes a node's data. An empty node gives the zero value.
func GetJSON[T any](ctx context.Context, c *Client, path string) (T, Stat, error) {
	var value, zero T
	data, stat, err := c.Get(ctx, path)
	if err != nil {
		return zero, Stat{}, err
	}
	// Documents uploaded from an editor may start with a byte order mark.
	data = bytes.TrimSpace(bom.Trim(data))
	if len(data) > 0 {
		if err := json.Unmarshal(data, &value); err != nil {
			return zero, stat, wrapOpError("decode", path, err)
		}
	}
	return value, stat, nil
}

// SetJSON encodes value into an existing node, as Set does.
func SetJSON[T any](ctx context.Context, c *Client, path string, value T, version int32) (Stat, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return Stat{}, wrapOpError("encode", path, err)
	}
	return c.Set(ctx, path, data, version)
}

// UpdateJSON reads a node, lets change edit the value, and writes it back with a version check. After a conflict
// it retries, so change may run many times. It returns the value written. A missing node starts from the zero
// value and is created with its parents. An error from change ends the update and is returned.
//
// A change is never applied twice: if the outcome cannot be determined after a lost reply,
// the error is ErrUnknownOutcome.
func UpdateJSON[T any](ctx context.Context, c *Client, path string, change func(*T) error) (T, error) {
	var zero T
	for {
		value, stat, err := GetJSON[T](ctx, c, path)
		isMissing := errors.Is(err, ErrNoNode)
		if err != nil && !isMissing {
			return zero, err
		}
		if err := change(&value); err != nil {
			return zero, err
		}
		if isMissing {
			// The node is created empty, because only a versioned Set can distinguish this write from
			// one with equal data. A new node has version 0.
			_, err = c.Create(ctx, path, nil, Persistent, WithParents())
		}
		if err == nil {
			_, err = SetJSON(ctx, c, path, value, stat.Version)
		}
		switch {
		case err == nil:
			return value, nil
		case !errors.Is(err, ErrBadVersion) && !errors.Is(err, ErrNodeExists) && !errors.Is(err, ErrNoNode):
			return zero, err
		}
	}
}
