package pool_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/usherlb/usher/internal/pool"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/loadreport"
	"github.com/usherlb/usher/registry"
)

// simulatedCluster is a set of simulated servers that answer probes, shared by any number of pools.
type simulatedCluster struct {
	t           *testing.T
	servers     []*server
	serviceTime time.Duration
	roundTrip   time.Duration
	probeStatus codes.Code
	probeCount  atomic.Int64
	streamCount atomic.Int64
	tasks       sync.WaitGroup
}

type server struct {
	slots        chan struct{}
	inFlight     atomic.Int64
	calls        atomic.Int64
	pausedUntil  atomic.Int64
	omitsReports bool // it neither reports nor advertises probes
}

func newCluster(t *testing.T, size int, service, roundTrip time.Duration) *simulatedCluster {
	cluster := &simulatedCluster{t: t, serviceTime: service, roundTrip: roundTrip}
	for range size {
		cluster.servers = append(cluster.servers, &server{slots: make(chan struct{}, 4)})
	}
	t.Cleanup(cluster.tasks.Wait)
	return cluster
}

func (s *server) pause(d time.Duration) { s.pausedUntil.Store(time.Now().Add(d).UnixNano()) }
func (s *server) waitUntilResumed()     { time.Sleep(time.Until(time.Unix(0, s.pausedUntil.Load()))) }

func (cluster *simulatedCluster) buildReport(s *server) loadreport.Report {
	return loadreport.Report{InFlight: int(s.inFlight.Load()), Latency: cluster.serviceTime}
}

func (cluster *simulatedCluster) openStream(subchannel *fakeSubchannel, method string, handler pool.StreamHandler) pool.Stream {
	if method != loadreport.ProbeMethod {
		return nil
	}
	cluster.streamCount.Add(1)
	return &probeStream{cluster: cluster, server: cluster.servers[subchannel.index], handler: handler}
}

func (cluster *simulatedCluster) newClient() *poolFixture {
	fixture := newFixture(cluster.t)
	fixture.openStream = cluster.openStream
	v := newView(make([]int, len(cluster.servers))...)
	for i, s := range cluster.servers {
		v.Instances[i].Probe = !s.omitsReports
		if s.omitsReports {
			v.Instances[i].Load = nil
		}
	}
	fixture.Update(v)
	return fixture
}

type probeStream struct {
	cluster *simulatedCluster
	server  *server
	handler pool.StreamHandler
}

func (s *probeStream) Close() { s.cluster.streamCount.Add(-1) }

func (s *probeStream) Send(bool) {
	cluster := s.cluster
	cluster.probeCount.Add(1)
	cluster.tasks.Go(func() {
		time.Sleep(cluster.roundTrip)
		s.server.waitUntilResumed()
		if cluster.probeStatus != codes.OK {
			s.handler.OnEnd(cluster.probeStatus)
		} else {
			s.handler.OnMessage(cluster.buildReport(s.server).Append(nil))
		}
	})
}

// runCall returns the total duration of a call whose service time is work.
func (cluster *simulatedCluster) runCall(fixture *poolFixture, work time.Duration) time.Duration {
	start := time.Now()
	pickResult, err := fixture.pickBlocking(pool.PickInfo{})
	if err != nil {
		cluster.t.Error(err)
		return 0
	}
	s := cluster.servers[getIndex(pickResult)]
	s.calls.Add(1)
	s.waitUntilResumed()
	s.inFlight.Add(1)
	s.slots <- struct{}{}
	time.Sleep(work)
	s.waitUntilResumed()
	<-s.slots
	s.inFlight.Add(-1)
	pickResult.Done(pool.DoneInfo{HasReport: !s.omitsReports, Report: cluster.buildReport(s)})
	return time.Since(start)
}

// measureP99 makes calls in an open loop at a utilisation of 75%, and returns the 99th percentile of their durations.
func (cluster *simulatedCluster) measureP99(clients, calls int) time.Duration {
	var clientPools []*poolFixture
	for range clients {
		clientPools = append(clientPools, cluster.newClient())
	}
	random := rand.New(rand.NewPCG(3, 4))
	interval := float64(cluster.serviceTime) / (0.75 * 4 * float64(len(cluster.servers)))
	duration := make([]time.Duration, calls)
	var all sync.WaitGroup
	for i := range duration {
		time.Sleep(time.Duration(random.ExpFloat64() * interval))
		fixture, work := clientPools[random.IntN(clients)], time.Duration(float64(cluster.serviceTime)*math.Exp(random.NormFloat64()/2-0.125))
		all.Go(func() { duration[i] = cluster.runCall(fixture, work) })
	}
	all.Wait()
	duration = duration[calls/5:]
	slices.Sort(duration)
	return duration[len(duration)*99/100]
}

func TestProbesBoundTailLatencyDuringPauses(t *testing.T) {
	testutil.SkipIfShort(t)
	synctest.Test(t, func(t *testing.T) {
		cluster := newCluster(t, 12, 10*ms, ms/5)
		cluster.tasks.Go(func() {
			for i := range 10 {
				time.Sleep(500 * ms)
				cluster.servers[i].pause(200 * ms)
			}
		})
		// Service time alone has a p99 of 28 ms.
		if p99 := cluster.measureP99(32, 20000); p99 > 42*ms {
			t.Errorf("p99 = %v", p99)
		}
	})
}

func TestProbesAreSentOnlyWhenWorthwhile(t *testing.T) {
	testutil.SkipIfShort(t)
	const calls = 4000
	for name, c := range map[string]struct {
		service, roundTrip time.Duration
		clients            int
		refusal            codes.Code
		least, most        float64
	}{
		"stale reports":   {10 * ms, ms / 5, 32, codes.OK, 0.1, 0.8},
		"fresh reports":   {10 * ms, ms / 5, 1, codes.OK, 0, 0.5},
		"very fast calls": {ms / 2, ms / 50, 32, codes.OK, 0, 0},
		"distant servers": {10 * ms, 5 * ms, 4, codes.OK, 0, 0.1},
		"refused":         {10 * ms, ms / 5, 4, codes.Unauthenticated, 0.001, 4 * 12.0 / calls},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cluster := newCluster(t, 12, c.service, c.roundTrip)
				cluster.probeStatus = c.refusal
				cluster.measureP99(c.clients, calls)
				if each := float64(cluster.probeCount.Load()) / calls; each < c.least || each > c.most {
					t.Errorf("%.3f probes per call, expected %.3f to %.3f", each, c.least, c.most)
				}
				time.Sleep(15 * time.Second)
				if open := cluster.streamCount.Load(); open != 0 {
					t.Errorf("%d unused streams are open", open)
				}
			})
		})
	}
}

func TestLostProbesOnlyDelayACall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := newCluster(t, 3, 10*ms, ms/5)
		fixture := cluster.newClient()
		for range 20 {
			cluster.runCall(fixture, 10*ms)
		}
		cluster.roundTrip = time.Hour
		for range 20 {
			if duration := cluster.runCall(fixture, 10*ms); duration > 15*ms {
				t.Fatalf("a call took %v", duration)
			}
		}
	})
}

func TestPausedServerGetsNoTrialCallsAndRecovers(t *testing.T) {
	testutil.SkipIfShort(t)
	for _, service := range []time.Duration{ms / 5, 10 * ms} {
		synctest.Test(t, func(t *testing.T) {
			cluster := newCluster(t, 3, service, ms/10)
			fixture := cluster.newClient()
			run := func(calls int) int64 {
				before := cluster.servers[0].calls.Load()
				for range calls {
					cluster.tasks.Go(func() { cluster.runCall(fixture, service) })
					time.Sleep(5 * ms)
				}
				return cluster.servers[0].calls.Load() - before
			}
			run(200)
			cluster.servers[0].pause(31 * time.Second)
			run(100)
			if actual := run(6000); actual != 0 {
				t.Errorf("%d calls went to the paused server", actual)
			}
			run(600)
			if actual := run(600); actual < 100 {
				t.Errorf("it received %d of 600 calls afterwards", actual)
			}
		})
	}
}

func TestServersWithAndWithoutProbesShareCalls(t *testing.T) {
	for _, clients := range []int{1, 32} {
		synctest.Test(t, func(t *testing.T) {
			cluster := newCluster(t, 8, 10*ms, ms/5)
			for _, s := range cluster.servers[:4] {
				s.omitsReports = true
			}
			cluster.measureP99(clients, 8000)
			for i, s := range cluster.servers {
				if actual := s.calls.Load(); actual < 650 || actual > 1350 {
					t.Errorf("with %d clients, server %d received %d calls instead of about 1000", clients, i, actual)
				}
			}
		})
	}
}

func TestProbesDoNotSkewASplit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := newCluster(t, 4, 10*ms, ms/5)
		fixture := cluster.newClient()
		v := newView(0, 0, 0, 0)
		for i := range v.Instances {
			v.Instances[i].Probe = true
		}
		v.Instances[3].Metadata = map[string]string{"canary": "yes"}
		v.Settings.Split = []registry.SplitTarget{{Match: v.Instances[3].Metadata, Percent: 20}}
		fixture.Update(v)
		for range 4000 {
			cluster.runCall(fixture, 10*ms)
		}
		if actual := cluster.servers[3].calls.Load(); actual < 680 || actual > 920 || cluster.probeCount.Load() == 0 {
			t.Errorf("the canary received %d of 4000 calls, after %d probes", actual, cluster.probeCount.Load())
		}
	})
}
