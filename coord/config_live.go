package coord

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync/atomic"
	"time"

	"github.com/usherlb/usher/zoo"
)

// configRetryDelay is the delay before a rejected read is retried. An ACL change fires no watch.
const configRetryDelay = 2 * time.Second

// ErrUnknownKey is wrapped by [LiveConfig.Err] while a key matches no field. The other keys still apply.
var ErrUnknownKey = errors.New("no field matches")

// LiveConfig holds the last valid settings as a T. Its methods are safe for concurrent use.
type LiveConfig[T any] struct {
	state  atomic.Pointer[liveState[T]]
	logger *slog.Logger
	stop   context.CancelFunc
	done   chan struct{}
}

type liveState[T any] struct {
	value   *T
	err     error
	changed chan struct{}
}

// WatchConfig reads c into a struct, and keeps it up to date until Close. ctx bounds only
// the first read, whose values must be valid.
//
// An exported field takes the key that its `config:"key"` tag or else its name
// gives, ignoring letter case and the separators "_", "-" and "."; the tag "-"
// leaves it out. The key "db.host" sets the field Host of a struct DB, or the
// entry "host" of a map. Without a key, a field has its value in defaults. A key
// that matches no field is logged, and reported by Err.
//
// Strings are used verbatim; booleans, numbers, durations and encoding.TextUnmarshalers are parsed; other
// types are JSON. If *T has a method Validate() error, that must accept the result too.
func WatchConfig[T any](ctx context.Context, c *Config, defaults T) (*LiveConfig[T], error) {
	state, err := c.read(ctx)
	if err != nil {
		return nil, err
	}
	value, err := decodeConfig(c.path, state.values, defaults)
	if value == nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	l := &LiveConfig[T]{logger: c.z.Logger(), stop: stop, done: make(chan struct{})}
	l.state.Store(&liveState[T]{changed: make(chan struct{})})
	l.publish(value, err)
	go l.run(ctx, c, defaults, state)
	return l, nil
}

// Load returns the last valid settings, which must not be modified. It never blocks.
func (l *LiveConfig[T]) Load() *T { return l.state.Load().value }

// Err returns the error that kept the last read from being applied, or one that names the
// keys without a field (see [ErrUnknownKey]), or nil.
func (l *LiveConfig[T]) Err() error { return l.state.Load().err }

// Changed returns a channel that closes at the next change of Load or Err. Call it before them.
func (l *LiveConfig[T]) Changed() <-chan struct{} { return l.state.Load().changed }

// Close stops the updates. Load continues to return the last settings.
func (l *LiveConfig[T]) Close() {
	l.stop()
	<-l.done
}

func (l *LiveConfig[T]) run(ctx context.Context, c *Config, defaults T, last configState) {
	defer close(l.done)
	existed := last.exists()
	for {
		err := c.watchState(ctx, func(state configState) bool {
			existed = existed || state.exists()
			switch {
			case existed && !state.exists(): // An ensemble that lost its data must not reset every program.
				l.publish(nil, fmt.Errorf("coord: config %s: %w", c.path, zoo.ErrNoNode))
			case l.isStale() || !maps.Equal(state.values, last.values):
				l.publish(decodeConfig(c.path, state.values, defaults))
			}
			last = state
			return true
		})
		if ctx.Err() != nil {
			return
		}
		l.publish(nil, err)
		if errors.Is(err, zoo.ErrClosed) {
			return
		}
		select {
		case <-time.After(configRetryDelay):
		case <-ctx.Done():
			return
		}
	}
}

// isStale reports whether the last read was not applied.
func (l *LiveConfig[T]) isStale() bool {
	err := l.Err()
	return err != nil && !errors.Is(err, ErrUnknownKey)
}

// publish stores err, and value unless that is nil.
func (l *LiveConfig[T]) publish(value *T, err error) {
	old := l.state.Load()
	isSameError := err != nil && old.err != nil && old.err.Error() == err.Error()
	if isSameError && value == nil {
		return
	}
	if err != nil && !isSameError && !errors.Is(err, zoo.ErrClosed) {
		l.logger.Warn("the configuration is not fully applied", "error", err)
	}
	if value == nil {
		value = old.value
	}
	l.state.Store(&liveState[T]{value: value, err: err, changed: make(chan struct{})})
	close(old.changed)
}
