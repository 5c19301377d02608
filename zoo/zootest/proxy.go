package zootest

import (
	"context"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/usherlb/usher/zoo/internal/wire"
)

// Operation codes that [Proxy.DropReply] commonly matches.
const (
	OpCreate  = wire.OpCreate
	OpDelete  = wire.OpDelete
	OpSetData = wire.OpSetData
	OpMulti   = wire.OpMulti
)

// Proxy relays between ZooKeeper clients and their server, and injects faults.
type Proxy struct {
	t          testing.TB
	addr       string
	servers    []string
	goroutines sync.WaitGroup
	expireMu   sync.RWMutex // held by Expire, to keep clients from resuming their sessions

	mu                sync.Mutex
	conns             map[*proxyConn]struct{}
	healed            chan struct{} // non-nil during a partition, and closed at its end
	sessions          map[int64]proxiedSession
	dropRules         []*dropRule
	rejectRule        func(op int32, path string) (code int32) // nil rejects nothing
	dropsEvents       bool
	droppedEventCount int
	requests          Requests
}

type proxiedSession struct {
	wire.Session
	server string
}

type dropRule struct {
	match func(op int32, path string) bool
	done  chan struct{}
}

// Requests counts the requests that a proxy has forwarded. Pings, syncs, credentials and restored watches
// count as neither kind; a multi is one write, and a multiRead is one read per node.
type Requests struct{ Reads, Writes int }

// NewProxy starts a proxy on loopback to servers, a connect string.
func NewProxy(t testing.TB, servers string) *Proxy {
	t.Helper()
	hosts, _, _ := strings.Cut(servers, "/")
	lis := listenTCP(t, "127.0.0.1:0")
	p := &Proxy{
		t:        t,
		addr:     lis.Addr().String() + servers[len(hosts):],
		servers:  strings.Split(hosts, ","),
		conns:    map[*proxyConn]struct{}{},
		sessions: map[int64]proxiedSession{},
	}
	ctx, cancel := context.WithCancel(context.Background())
	p.goroutines.Go(func() { p.accept(ctx, lis) })
	t.Cleanup(func() {
		cancel()
		lis.Close()
		p.goroutines.Wait()
	})
	return p
}

func (p *Proxy) accept(ctx context.Context, lis net.Listener) {
	for {
		client, err := lis.Accept()
		if err != nil {
			return
		}
		p.goroutines.Go(func() { p.relay(ctx, client) })
	}
}

// Addr returns the proxy's connect string, including the chroot.
func (p *Proxy) Addr() string { return p.addr }

// Cut closes every connection. Clients can reconnect and resume their sessions.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for conn := range p.conns {
		conn.cancel()
	}
}

// Partition simulates a network partition until Heal: the proxy accepts connections, but
// forwards nothing in either direction, not even a close.
func (p *Proxy) Partition() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.healed == nil {
		p.healed = make(chan struct{})
	}
}

// Heal ends a partition. Connections that both sides kept open continue without loss; data
// sent on the others is never delivered.
func (p *Proxy) Heal() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.healed != nil {
		close(p.healed)
		p.healed = nil
	}
}

// DropReply forwards the next matching request to the server, then drops its reply and closes that
// connection; the returned channel closes at that moment. path includes the chroot, and for a multi
// is that of the first operation. match must not call the proxy.
func (p *Proxy) DropReply(match func(op int32, path string) bool) <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	d := &dropRule{match: match, done: make(chan struct{})}
	p.dropRules = append(p.dropRules, d)
	return d.done
}

// RejectRequests makes the proxy respond to a request itself, with the ZooKeeper error code that rule
// returns, unless that is 0. A nil rule rejects nothing. Its arguments are those of DropReply's match.
func (p *Proxy) RejectRequests(rule func(op int32, path string) (code int32)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rejectRule = rule
}

// DropEvents sets whether the proxy discards watch events. The server has then consumed the
// watch, as it does when an ACL forbids the client to read the node at the time of the change.
func (p *Proxy) DropEvents(enabled bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dropsEvents = enabled
}

// DroppedEventCount returns the number of watch events that the proxy has discarded.
func (p *Proxy) DroppedEventCount() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.droppedEventCount
}

// Expire ends, on the server, every session that was opened through the proxy. When it returns, their ephemeral
// nodes are deleted. It works during a partition, in which case clients detect the expiry after Heal.
func (p *Proxy) Expire() {
	p.t.Helper()
	p.expireMu.Lock()
	defer p.expireMu.Unlock()
	p.mu.Lock()
	sessions := slices.Collect(maps.Values(p.sessions))
	clear(p.sessions)
	p.mu.Unlock()
	for _, s := range sessions {
		if err := endSession(s.server, s.Session); err != nil {
			p.t.Errorf("zootest: expiring session %#x: %v", s.ID, err)
		}
	}
}

// Requests returns the totals since the proxy started.
func (p *Proxy) Requests() Requests {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.requests
}
