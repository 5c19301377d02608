package coord_test

import (
	"context"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

const chaosSessionTimeout = time.Second

// chaos is a set of clients, each behind its own proxy, and a seeded series of faults. With
// USHER_TEST_ZK the servers are a real three-node ensemble.
type chaos struct {
	Clients []*zoo.Client
	Servers string // bypasses the proxies

	t                *testing.T
	random           *rand.Rand
	proxies          []*zootest.Proxy
	ensemble         *zootest.Ensemble // nil on the embedded server
	healed           atomic.Bool
	partitionedProxy atomic.Pointer[zootest.Proxy]
	expiredSessions  sync.Map // of sessions
}

func newChaos(t *testing.T, seed uint64, clients int) *chaos {
	t.Helper()
	testutil.SkipIfShort(t)
	t.Logf("seed %d", seed)
	c := &chaos{t: t, random: rand.New(rand.NewPCG(seed, 0))}
	if os.Getenv("USHER_TEST_ZK") != "" {
		c.ensemble = zootest.StartEnsemble(t)
		c.Servers = c.ensemble.Addr()
	} else {
		c.Servers = zootest.Start(t)
	}
	for range clients {
		proxy := zootest.NewProxy(t, c.Servers)
		c.proxies = append(c.proxies, proxy)
		c.Clients = append(c.Clients, connectWithTimeout(t, proxy.Addr(), chaosSessionTimeout))
	}
	return c
}

// Run calls work once for each client, concurrently, and meanwhile injects every kind of fault, roundCount times,
// in seeded order. Then it stops the faults, cancels the context of work, and waits for work to return.
func (c *chaos) Run(roundCount int, work func(ctx context.Context, client int, z *zoo.Client)) {
	ctx, stop := context.WithCancel(c.t.Context())
	var workers sync.WaitGroup
	defer workers.Wait()
	defer stop()
	defer c.healed.Store(true)
	c.healed.Store(false)
	for i, z := range c.Clients {
		workers.Go(func() { work(ctx, i, z) })
	}
	faults := []func(*zootest.Proxy){
		c.dropReply(zootest.OpCreate), c.dropReply(zootest.OpDelete), c.dropReply(zootest.OpSetData), c.dropReply(zootest.OpMulti),
		(*zootest.Proxy).Cut, c.expire,
		c.partitionFor(chaosSessionTimeout / 4), c.partitionFor(chaosSessionTimeout * 3 / 2),
	}
	if c.ensemble != nil {
		faults = append(faults, c.killLeader)
	}
	for range roundCount {
		for _, i := range c.random.Perm(len(faults)) {
			c.sleepRandomly()
			faults[i](c.proxies[c.random.IntN(len(c.proxies))])
		}
	}
	c.sleepRandomly()
}

// sleepRandomly lets the workers make progress.
func (c *chaos) sleepRandomly() { time.Sleep(time.Duration(20+c.random.IntN(80)) * time.Millisecond) }

func (c *chaos) dropReply(op int32) func(*zootest.Proxy) {
	return func(p *zootest.Proxy) {
		p.DropReply(func(sent int32, _ string) bool { return sent == op && !c.healed.Load() })
	}
}

func (c *chaos) expire(p *zootest.Proxy) {
	z := c.Clients[slices.Index(c.proxies, p)]
	var status zoo.Status
	testutil.WaitUntil(c.t, "a session to end", func() bool {
		status, _ = z.Status()
		return status.State == zoo.Connected
	})
	c.expiredSessions.Store(status.Session, nil)
	p.Expire()
}

// WasExpired reports whether the test expired session on the server.
func (c *chaos) WasExpired(session int64) bool {
	_, found := c.expiredSessions.Load(session)
	return found
}

// IsPartitioned reports whether client is currently partitioned.
func (c *chaos) IsPartitioned(client int) bool { return c.partitionedProxy.Load() == c.proxies[client] }

func (c *chaos) partitionFor(d time.Duration) func(*zootest.Proxy) {
	return func(p *zootest.Proxy) {
		c.partitionedProxy.Store(p)
		defer c.partitionedProxy.Store(nil)
		p.Partition()
		time.Sleep(d)
		p.Heal()
	}
}

func (c *chaos) killLeader(*zootest.Proxy) {
	c.ensemble.Kill(c.ensemble.Leader())
	c.ensemble.Leader()
	c.ensemble.Restart()
}
