// Package zoo is a ZooKeeper client that recovers from connection loss and session expiry.
//
// Operations take a context, wait for a connection and continue after it is lost. When the session is lost, the
// client closes it on the server and opens another; [Client.Status] reports each transition. A Client is safe
// for concurrent use and pipelines its requests, so a process needs only one.
package zoo

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/usherlb/usher/internal/asynclog"
	"github.com/usherlb/usher/zoo/internal/wire"
)

const (
	defaultSessionTimeout = 10 * time.Second
	minSessionTimeout     = 100 * time.Millisecond
	maxSessionTimeout     = 24 * time.Hour
)

// Config tunes a Client. The zero value works.
type Config struct {
	// SessionTimeout is how long ephemeral nodes outlive an unresponsive client. The default is
	// 10s. Servers clamp it; Status.Timeout is the negotiated value.
	SessionTimeout time.Duration
	// ResyncInterval is the maximum interval between two checks that a watched node is unchanged since its last read.
	// The checks compensate for lost watch events. The default is 30s; the range is 10ms to 1h.
	ResyncInterval time.Duration
	// Logger receives changes of state. The default is slog.Default(). Its handler runs
	// on a separate goroutine; while it blocks, records are queued and then dropped.
	Logger *slog.Logger

	// TLS, unless nil, secures every connection. An empty ServerName means each
	// server's host. A client certificate counts as credentials.
	TLS *tls.Config
	// Digest is sent on every connection. Without TLS it is sent in clear text.
	//
	// With credentials, a new node is accessible only to them and to Operators, except that anyone may read the chroot
	// and create in it. Without credentials, it has the open ACL. No existing node's ACL is changed.
	Digest Digest
	// Operators get every permission on the nodes that this client creates. They need credentials to be set.
	Operators []Identity
	// SharedParents are paths in which several teams publish. Given credentials,
	// one is created so that anyone may read it and create in it but only Operators
	// delete from it, and the nodes below it so that anyone may read them.
	SharedParents []string
}

// Client is a long-lived connection to one ZooKeeper ensemble.
type Client struct {
	ensemble       ensemble
	timeout        time.Duration // as requested
	resyncInterval time.Duration
	log            *slog.Logger
	watches        watchTable
	tls            *tls.Config // nil for plain text
	digest         Digest
	aclProvider    aclProvider
	requestCount   atomic.Uint64

	ctx        context.Context // ends at Close
	cancel     context.CancelFunc
	goroutines sync.WaitGroup

	mu           sync.Mutex // guards the fields below and the marked fields of session
	status       Status
	changed      chan struct{}
	session      *session
	sessionCount uint64
	cleanups     map[string]chan struct{} // cancelled creates by full path; closed once the orphan is deleted
}

// Connect returns a client for servers, such as "zk1:2181,zk2/chroot". The port
// defaults to 2181, and every path is taken relative to the chroot. Connect does
// not wait for ZooKeeper: it fails only on malformed arguments.
func Connect(servers string, cfg Config) (*Client, error) {
	parsed, err := parseEnsemble(servers)
	if err != nil {
		return nil, fmt.Errorf("zoo: %w", err)
	}
	timeout := cmp.Or(cfg.SessionTimeout, defaultSessionTimeout)
	if timeout < minSessionTimeout || timeout > maxSessionTimeout {
		return nil, fmt.Errorf("zoo: session timeout %v is not between %v and %v", timeout, minSessionTimeout, maxSessionTimeout)
	}
	resyncInterval := cmp.Or(cfg.ResyncInterval, defaultResyncInterval)
	if resyncInterval < minResyncInterval || resyncInterval > maxResyncInterval {
		return nil, fmt.Errorf("zoo: resync interval %v is not between %v and %v", resyncInterval, minResyncInterval, maxResyncInterval)
	}
	access, err := newACLProvider(cfg, parsed.chroot)
	if err != nil {
		return nil, fmt.Errorf("zoo: %w", err)
	}
	c := &Client{
		ensemble:       parsed,
		timeout:        timeout,
		resyncInterval: resyncInterval,
		tls:            cfg.TLS.Clone(),
		digest:         cfg.Digest,
		aclProvider:    access,
		log:            asynclog.Wrap(cmp.Or(cfg.Logger, slog.Default())).With("zookeeper", parsed.String()),
		status:         Status{State: Connecting, Timeout: timeout, Since: time.Now()},
		changed:        make(chan struct{}),
		cleanups:       make(map[string]chan struct{}),
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	first, err := c.openSession(wire.Session{})
	if err != nil {
		c.cancel()
		return nil, fmt.Errorf("zoo: %w", err)
	}
	c.goroutines.Go(func() { c.renewSessions(first) })
	return c, nil
}

// renewSessions replaces each session that ends, until the client is closed.
func (c *Client) renewSessions(s *session) {
	for {
		<-s.ctx.Done()
		c.goroutines.Go(s.close)
		if c.ctx.Err() != nil {
			return
		}
		var err error
		s, err = c.openSession(s.getConnectResponse())
		if err != nil {
			c.log.Error("cannot open a ZooKeeper session", "error", err)
			c.shutDown()
			return
		}
	}
}

// Close ends the session, which removes its ephemeral nodes, and fails pending calls with
// ErrClosed. If ZooKeeper is unreachable, the nodes remain until the session times out.
// Close waits for the client's goroutines and is idempotent.
func (c *Client) Close() error {
	c.shutDown()
	c.goroutines.Wait()
	notifyAll(c.watches.takeAll())
	asynclog.Flush(c.log)
	return nil
}

func (c *Client) shutDown() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.status.State != Closed {
		c.session.leases.close(ErrClosed)
		c.cancel()
		c.status.Session = 0
		c.setState(Closed)
	}
}

// Logger returns the client's logger, which never blocks. Close flushes it.
func (c *Client) Logger() *slog.Logger { return c.log }

// Ensemble returns the normalized connect string: the sorted servers and the chroot.
func (c *Client) Ensemble() string { return c.ensemble.String() }
