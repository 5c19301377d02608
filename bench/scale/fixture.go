//go:build linux

package main

import (
	"context"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/usherlb/usher/registry"
)

// fixture is the environment of one part: a chroot, and everything that the part starts. It is not safe for concurrent use.
type fixture struct {
	*bench
	ctx     context.Context
	name    string // also the name of the chroot
	closers []func()
}

func (b *bench) newFixture(ctx context.Context, name string) *fixture {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(b.runCount+2)*runTimeout)
	return &fixture{bench: b, ctx: ctx, name: name, closers: []func(){cancel}}
}

func (s *fixture) onClose(f func()) { s.closers = append(s.closers, f) }

func (s *fixture) close() {
	for _, f := range slices.Backward(s.closers) {
		f()
	}
}

func (s *fixture) getConnectString() string { return s.zk.Address + "/" + s.name }

func (s *fixture) sleep(d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-s.ctx.Done():
		return s.ctx.Err()
	}
}

// connect returns a client with a new, established session. It may be closed early.
func (s *fixture) connect() (*registry.Client, error) {
	clients, err := s.connectMany(1)
	if err != nil {
		return nil, err
	}
	return clients[0], nil
}

func (s *fixture) connectMany(n int) ([]*registry.Client, error) {
	var clients []*registry.Client
	s.onClose(func() { closeAll(clients) })
	errorLogger := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	for range n {
		c, err := registry.Connect(s.ctx, s.getConnectString(), registry.WithLogger(errorLogger), registry.WithStateDir(""), registry.WithZone(""))
		if err != nil {
			return nil, err
		}
		clients = append(clients, c)
		if _, _, err := c.Zoo().Exists(s.ctx, "/"); err != nil {
			return nil, err
		}
	}
	return clients, nil
}

// closeAll closes clients concurrently, as each Close may take a second.
func closeAll(clients []*registry.Client) {
	var closing sync.WaitGroup
	for _, c := range clients {
		closing.Go(func() { _ = c.Close() }) // The server is discarded afterwards.
	}
	closing.Wait()
}

// waitForView blocks until accept returns true for w's view.
func waitForView(ctx context.Context, w *registry.Watcher, accept func(*registry.View) bool) error {
	var view *registry.View
	for {
		var err error
		view, err = w.Next(ctx, view)
		if err != nil || accept(view) {
			return err
		}
	}
}

func hasInstanceCount(n int) func(*registry.View) bool {
	return func(v *registry.View) bool { return len(v.Instances) == n }
}

// startWatchers starts n watchers, each with its own session, and waits until they see size instances.
func (s *fixture) startWatchers(n int, service string, size int) ([]*registry.Client, []*registry.Watcher, error) {
	clients, err := s.connectMany(n)
	if err != nil {
		return nil, nil, err
	}
	watchers := make([]*registry.Watcher, n)
	for i, c := range clients {
		watchers[i], err = c.Watch(service)
		if err == nil {
			err = waitForView(s.ctx, watchers[i], hasInstanceCount(size))
		}
		if err != nil {
			return nil, nil, err
		}
	}
	return clients, watchers, nil
}
