package registry

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/usherlb/usher/zoo"
)

const (
	// snapshotFallbackTimeout is how long a disconnected client waits for ZooKeeper before it uses a snapshot.
	snapshotFallbackTimeout = time.Second
	// minSnapshotInterval is the minimum time between writes, which coalesces the changes of a deploy.
	minSnapshotInterval = 500 * time.Millisecond
	// snapshotRefreshInterval is how often an unchanged snapshot is rewritten with a new confirmation time.
	snapshotRefreshInterval = time.Minute
)

// runSnapshotLoop gives watchers the snapshot if ZooKeeper is unreachable, and updates the snapshot after the initial sync.
func (w *sharedWatch) runSnapshotLoop(ctx context.Context, file snapshotFile) {
	fallbackTimeout := time.After(snapshotFallbackTimeout)
	refresh := time.NewTicker(snapshotRefreshInterval)
	defer refresh.Stop()
	var isFailing bool
	var guard expiryGuard
	save := func(changed bool) {
		// A change came from ZooKeeper, so it is saved even if the client has disconnected since.
		if !changed && !w.client.Connected() {
			return
		}
		err := w.saveSnapshot(file, &guard)
		if err != nil && !isFailing {
			w.client.log.Warn("cannot save the registry snapshot", "error", err)
		}
		isFailing = err != nil
	}
	for {
		select {
		case <-fallbackTimeout:
			w.mu.Lock()
			isSynced := w.isSynced
			w.mu.Unlock()
			if !isSynced && w.client.Connected() {
				fallbackTimeout = time.After(snapshotFallbackTimeout)
			} else if !isSynced {
				w.restoreSnapshot(file)
			}
		case <-w.snapshotRequests:
			save(true)
			select {
			case <-time.After(minSnapshotInterval):
			case <-ctx.Done():
			}
		case <-refresh.C:
			save(false)
		case <-ctx.Done():
			save(len(w.snapshotRequests) > 0)
			return
		}
	}
}

// saveSnapshot writes the views whose Err is nil to file. It writes nothing before the initial
// sync, if listing the services failed, or if every view has an error.
func (w *sharedWatch) saveSnapshot(file snapshotFile, guard *expiryGuard) error {
	var views []*View
	w.mu.Lock()
	for _, view := range w.views {
		if view.Err == nil {
			views = append(views, view)
		}
	}
	confirmed := w.isSynced && w.listErr == nil && (len(views) > 0 || len(w.views) == 0)
	views = append(views, w.listMissingServices()...)
	w.mu.Unlock()
	if !confirmed {
		return nil
	}
	views = guard.mergeExpired(views, time.Now())
	if status, _ := w.client.zoo.Status(); status.State != zoo.Connected {
		return file.write(views, status.Since)
	}
	return file.write(views, time.Now())
}

// withSavedSettings returns view with the snapshot's settings, if the stored ones have been invalid since the first read.
func (w *sharedWatch) withSavedSettings(view *View) *View {
	if !view.hasFallbackSettings || w.loadSavedViews == nil {
		return view
	}
	saved := w.loadSavedViews()[view.Service]
	if saved == nil {
		return view
	}
	merged := *view
	merged.Settings = saved.Settings
	merged.Settings.Drain(view.Settings.Drained...)
	return &merged
}

func (w *sharedWatch) restoreSnapshot(file snapshotFile) {
	views, confirmed, err := file.read(time.Now())
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			w.client.log.Warn("ignoring the registry snapshot", "file", file.path, "error", err)
		}
		return
	}
	w.client.log.Warn("ZooKeeper has not answered; starting from a snapshot",
		"file", file.path, "age", time.Since(confirmed).Round(time.Second))
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.isSynced {
		w.catalog = &Catalog{Services: views}
		w.notifyWatchers(false)
	}
}
