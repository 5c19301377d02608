// Package registry registers servers in ZooKeeper and gives clients live views of them.
//
// An instance is an ephemeral child of /servers/<service> that holds a JSON document. Registrations and views recover
// from session expiry and data loss. No call waits for ZooKeeper unless its documentation says so.
package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/usherlb/usher/internal/asynclog"
	"github.com/usherlb/usher/zoo"
)

// ErrClosed is returned once a client, registration or watcher has been closed.
var ErrClosed = zoo.ErrClosed

// Client is a connection to the registry. It is safe for concurrent use, and a program needs only one.
type Client struct {
	zoo            *zoo.Client
	caches         *zoo.CacheSet
	log            *slog.Logger
	stateDir       string
	zone           string
	serviceWatches refCountedMap[*serviceWatch]
	sharedWatches  refCountedMap[*sharedWatch]
	close          func() error
	tasks          sync.WaitGroup // a goroutine per registration

	mu      sync.Mutex
	closers map[closer]struct{} // nil once closed
}

// closer is a registration or subscription, which Client.Close closes.
type closer interface{ end() error }

type options struct {
	security func() (Security, error)
	zoo      zoo.Config
	stateDir string
	zone     string
}

// Option configures Connect.
type Option func(*options)

// WithLogger sets the logger. The default is slog.Default(). Its handler runs on a
// separate goroutine; while it blocks, records are queued and then dropped.
func WithLogger(log *slog.Logger) Option {
	return func(o *options) { o.zoo.Logger = log }
}

// WithSessionTimeout sets how long instances stay registered after this program crashes. The
// default is 10 seconds; ZooKeeper clamps it to its own limits.
func WithSessionTimeout(d time.Duration) Option {
	return func(o *options) { o.zoo.SessionTimeout = d }
}

// WithStateDir keeps snapshots of watched views in dir, to start from when
// ZooKeeper is down. The default is USHER_STATE_DIR; "" keeps none.
func WithStateDir(dir string) Option {
	return func(o *options) { o.stateDir = dir }
}

// WithZone names the zone in which this program runs. Its calls prefer instances
// there, and its instances get the label "zone" unless they have one. The default
// is USHER_ZONE; "" is no zone.
func WithZone(zone string) Option {
	return func(o *options) { o.zone = zone }
}

// Connect returns a client of the ensemble "host:port,host:port/optional/chroot". Empty servers means USHER_ZK, or
// else 127.0.0.1:2181. Connect does not wait for ZooKeeper, and canceling ctx does not close the client. Credentials
// and TLS come from the environment, as in SecurityFromEnv, unless options set them.
func Connect(ctx context.Context, servers string, opts ...Option) (*Client, error) {
	if err := ctx.Err(); err != nil {
		return nil, fmt.Errorf("registry: connect: %w", err)
	}
	o := options{security: SecurityFromEnv, stateDir: os.Getenv("USHER_STATE_DIR"), zone: os.Getenv("USHER_ZONE")}
	for _, opt := range opts {
		opt(&o)
	}
	if err := o.loadSecurity(); err != nil {
		return nil, fmt.Errorf("registry: %w", err)
	}
	o.zoo.SharedParents = append(o.zoo.SharedParents, servicesPath, removedServicesPath)
	o.zoo.Logger = asynclog.Wrap(cmp.Or(o.zoo.Logger, slog.Default()))
	servers = cmp.Or(strings.TrimSpace(servers), strings.TrimSpace(os.Getenv("USHER_ZK")), "127.0.0.1:2181")
	z, err := zoo.Connect(servers, o.zoo)
	if err != nil {
		return nil, err
	}
	c := &Client{
		zoo: z, caches: zoo.NewCacheSet(z), log: o.zoo.Logger,
		stateDir: o.stateDir, zone: strings.TrimSpace(o.zone), closers: map[closer]struct{}{},
	}
	c.close = sync.OnceValue(c.shutDown)
	return c, nil
}

// Zoo returns the ZooKeeper client, for other uses of the same session. Close closes it.
func (c *Client) Zoo() *zoo.Client { return c.zoo }

// Logger returns the client's logger, which never blocks. Close flushes it.
func (c *Client) Logger() *slog.Logger { return c.log }

// Zone returns the zone in which this program runs, or "".
func (c *Client) Zone() string { return c.zone }

// Close closes every registration and watcher, then the ZooKeeper session.
func (c *Client) Close() error { return c.close() }

func (c *Client) shutDown() error {
	c.mu.Lock()
	open := slices.Collect(maps.Keys(c.closers))
	c.closers = nil
	c.mu.Unlock()

	errs := make([]error, len(open))
	var closeTasks sync.WaitGroup
	for i, h := range open {
		closeTasks.Go(func() { errs[i] = h.end() })
	}
	closeTasks.Wait()
	errs = append(errs, c.zoo.Close())
	c.tasks.Wait()
	asynclog.Flush(c.log)
	return errors.Join(errs...)
}

// track runs start and records its result for Close. It returns ErrClosed if the client is closed.
func (c *Client) track(start func() closer) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closers == nil {
		return ErrClosed
	}
	c.closers[start()] = struct{}{}
	return nil
}

func (c *Client) untrack(h closer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.closers, h)
}

// Connected reports whether the client is connected to ZooKeeper, and so whether views are up to date.
func (c *Client) Connected() bool {
	status, _ := c.zoo.Status()
	return status.State == zoo.Connected
}
