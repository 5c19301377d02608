package coord

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/usherlb/usher/zoo"
)

const (
	maxConfigKeys = 1000
	// configLogFormat is the prefix of the data of an application's znode. The ids of the latest
	// writes follow, so that a writer whose reply was lost can find its own.
	configLogFormat = "usher-config/1"
	configLogLength = 32
)

// ErrChanged means that a key did not have the value that CompareAndSet expected.
var ErrChanged = errors.New("the key has another value")

// Config is an application's settings: a child znode for each key, with the value as plain text.
type Config struct {
	z    *zoo.Client
	path string
}

// NewConfig returns the settings at path, which the usher command expects to be /config/<app>.
func NewConfig(z *zoo.Client, path string) *Config { return &Config{z: z, path: path} }

// Values returns a consistent snapshot of every key, from one instant during the call.
func (c *Config) Values(ctx context.Context) (map[string]string, error) {
	state, err := c.read(ctx)
	return state.values, err
}

// Watch yields every key immediately, and again after each change, across reconnections and
// lost sessions. A slow consumer gets the latest state. An error ends the sequence: ctx
// ended, the client was closed, or a key cannot be read.
func (c *Config) Watch(ctx context.Context) iter.Seq2[map[string]string, error] {
	return func(yield func(map[string]string, error) bool) {
		var last map[string]string
		err := c.watchState(ctx, func(state configState) bool {
			if last != nil && maps.Equal(last, state.values) {
				return true
			}
			last = maps.Clone(state.values)
			return yield(state.values, nil)
		})
		if err != nil {
			yield(nil, err)
		}
	}
}

// Set changes the given keys atomically, and leaves the others.
func (c *Config) Set(ctx context.Context, values map[string]string) error {
	return c.Update(ctx, func(stored map[string]string) error {
		maps.Copy(stored, values)
		return nil
	})
}

// CompareAndSet changes key from old to value, or fails with ErrChanged. A missing key counts as "".
func (c *Config) CompareAndSet(ctx context.Context, key, old, value string) error {
	return c.Update(ctx, func(stored map[string]string) error {
		if stored[key] != old {
			return fmt.Errorf("coord: set %q in %s: %w", key, c.path, ErrChanged)
		}
		stored[key] = value
		return nil
	})
}

// Update lets edit add, change and delete keys, and stores the result atomically. After a conflict with another
// writer, edit runs again on the newer values. An error from edit is returned unwrapped, and nothing is written.
func (c *Config) Update(ctx context.Context, edit func(values map[string]string) error) error {
	for {
		state, err := c.read(ctx)
		if err != nil {
			return err
		}
		values := maps.Clone(state.values)
		if err := edit(values); err != nil {
			return err
		}
		ops, err := c.buildOps(state, values)
		if err != nil {
			return fmt.Errorf("coord: update %s: %w", c.path, err)
		}
		if maps.Equal(values, state.values) {
			return nil
		}
		if !state.exists() {
			if err := ensureNode(ctx, c.z, c.path); err != nil {
				return err
			}
			continue
		}
		applied, err := c.write(ctx, state, ops)
		if applied || err != nil {
			return err
		}
	}
}

// buildOps returns the operations that turn state into values, conditional on the version of every key.
func (c *Config) buildOps(state configState, values map[string]string) ([]zoo.Op, error) {
	if len(values) > maxConfigKeys {
		return nil, newTooManyKeysError(len(values))
	}
	var ops []zoo.Op
	for key, stat := range state.stats {
		if _, kept := values[key]; !kept {
			ops = append(ops, zoo.DeleteOp(c.path+"/"+key, stat.Version))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		nodePath, value := c.path+"/"+key, values[key]
		switch stat, exists := state.stats[key]; {
		case exists && value == state.values[key]:
			ops = append(ops, zoo.CheckOp(nodePath, stat.Version))
		case !utf8.ValidString(value):
			return nil, fmt.Errorf("the value of %q is not UTF-8 text", key)
		case exists:
			ops = append(ops, zoo.SetOp(nodePath, []byte(value), stat.Version))
		default:
			if err := checkChildName("key", key); err != nil {
				return nil, err
			}
			ops = append(ops, zoo.CreateOp(nodePath, []byte(value), zoo.Persistent))
		}
	}
	return ops, nil
}

// write applies ops at most once. It reports false after a conflict with another writer.
func (c *Config) write(ctx context.Context, state configState, ops []zoo.Op) (applied bool, err error) {
	id, data := rand.Text(), state.data
	if ids, isOwnFormat := parseWriteLog(data); isOwnFormat {
		ids = append([]string{configLogFormat, id}, ids[:min(len(ids), configLogLength-1)]...)
		data = []byte(strings.Join(ids, " "))
	}
	// The version check makes a resend safe.
	ops = append([]zoo.Op{zoo.SetOp(c.path, data, state.parent.Version)}, ops...)
	isOutcomeUnknown := false
	for {
		_, err = c.z.Multi(ctx, ops...)
		if !isUnknownOutcome(ctx, err) {
			break
		}
		isOutcomeUnknown = true
	}
	switch {
	case err == nil:
		return true, nil
	case isOutcomeUnknown:
		return c.findWrite(ctx, id, state.parent)
	case isConflict(err):
		return false, nil
	default:
		return false, err
	}
}

// findWrite reports whether the write id, which was based on before, was applied.
func (c *Config) findWrite(ctx context.Context, id string, before zoo.Stat) (bool, error) {
	data, stat, err := getLatest(ctx, c.z, c.path)
	if err != nil {
		return false, fmt.Errorf("coord: update %s: %w: %w", c.path, zoo.ErrUnknownOutcome, err)
	}
	ids, _ := parseWriteLog(data)
	if found := slices.Contains(ids, id); found || stat.Czxid == before.Czxid && int(stat.Version-before.Version) <= len(ids) {
		return found, nil
	}
	return false, fmt.Errorf("coord: update %s: %w", c.path, zoo.ErrUnknownOutcome)
}

// parseWriteLog returns the write ids in an application's data, newest first. If isOwnFormat is
// false, another program wrote data, and it must be preserved.
func parseWriteLog(data []byte) (ids []string, isOwnFormat bool) {
	words := strings.Fields(string(data))
	if len(words) > 0 && words[0] == configLogFormat {
		return words[1:], true
	}
	return nil, len(words) == 0
}

func newTooManyKeysError(n int) error {
	return fmt.Errorf("a config of %d keys is %w: the limit is %d", n, zoo.ErrTooLarge, maxConfigKeys)
}
