package pool_test

import (
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/usherlb/usher/internal/pool"
	"github.com/usherlb/usher/loadreport"
	"github.com/usherlb/usher/registry"
)

func TestMain(ep *testing.M) { goleak.VerifyTestMain(ep) }

// poolFixture is a pool over a fake transport that counts dials, closes and picker updates.
type poolFixture struct {
	*pool.Pool
	group                              *pool.EndpointGroup
	pickerUpdated                      chan struct{}
	registryDown                       atomic.Bool           // the registry is unreachable
	manualReady                        bool                  // subchannels do not become ready automatically
	onDial                             func(*fakeSubchannel) // if set, reports a new subchannel's state
	mu                                 sync.Mutex
	subchannels                        []*fakeSubchannel // by the number in the address
	openStream                         func(*fakeSubchannel, string, pool.StreamHandler) pool.Stream
	dialCount, closeCount, updateCount atomic.Int64
}

type fakeSubchannel struct {
	fixture  *poolFixture
	endpoint *pool.Endpoint
	index    int
}

func (subchannel *fakeSubchannel) Open(method string, handler pool.StreamHandler) pool.Stream {
	if subchannel.fixture.openStream == nil {
		return nil
	}
	return subchannel.fixture.openStream(subchannel, method, handler)
}

func (subchannel *fakeSubchannel) Close() {
	subchannel.fixture.closeCount.Add(1)
	subchannel.endpoint.SetDown(errors.New("closed"))
}

func acceptAll(*registry.Instance) bool { return true }

var fixtureCounts = map[testing.TB]uint64{}

// newSeededRandom returns a generator whose seed depends only on the test's name and on how many fixtures it has created.
func newSeededRandom(tb testing.TB) func() uint64 {
	if _, measured := tb.(*testing.B); measured {
		return rand.Uint64 // as in production
	}
	fixtureCounts[tb]++
	var mu sync.Mutex
	source := rand.NewPCG(uint64(crc32.ChecksumIEEE([]byte(tb.Name()))), fixtureCounts[tb])
	return func() uint64 {
		mu.Lock()
		defer mu.Unlock()
		return source.Uint64()
	}
}

func newFixture(tb testing.TB) *poolFixture { return newFixtureInZone(tb, "") }

func newFixtureInZone(tb testing.TB, zone string) *poolFixture {
	fixture := &poolFixture{pickerUpdated: make(chan struct{})}
	fixture.Pool = pool.NewWithRandom(pool.Config{
		Service: "orders",
		Zone:    zone,
		Logger:  slog.New(slog.DiscardHandler),
		OnPickerUpdate: func() {
			fixture.updateCount.Add(1)
			fixture.mu.Lock()
			defer fixture.mu.Unlock()
			close(fixture.pickerUpdated)
			fixture.pickerUpdated = make(chan struct{})
		},
		Connected: func() bool { return !fixture.registryDown.Load() },
		NewSubchannel: func(ep *pool.Endpoint) pool.Subchannel {
			subchannel := &fakeSubchannel{fixture: fixture, endpoint: ep}
			subchannel.index, _ = strconv.Atoi(ep.Address()[1:5])
			fixture.dialCount.Add(1)
			fixture.mu.Lock()
			fixture.subchannels = append(fixture.subchannels, make([]*fakeSubchannel, max(subchannel.index+1-len(fixture.subchannels), 0))...)
			fixture.subchannels[subchannel.index] = subchannel
			fixture.mu.Unlock()
			if fixture.onDial != nil {
				fixture.onDial(subchannel)
			} else if !fixture.manualReady {
				ep.SetReady()
			}
			return subchannel
		},
	}, newSeededRandom(tb))
	fixture.group = fixture.NewGroup(acceptAll)
	tb.Cleanup(fixture.Close)
	return fixture
}

const unknownLoad = -1

// newView returns a view with one instance per load.
func newView(loads ...int) *registry.View {
	v := &registry.View{Service: "orders"}
	for i, load := range loads {
		inst := registry.Instance{Address: fmt.Sprintf("s%04d:1", i), Protocol: registry.ProtocolGRPC, Weight: new(100)}
		if load != unknownLoad {
			inst.Load = new(load)
		}
		v.Instances = append(v.Instances, inst)
	}
	return v
}

func newWeightedView(weights ...int) *registry.View {
	v := newView(make([]int, len(weights))...)
	for i, w := range weights {
		v.Instances[i].Weight = new(w)
	}
	return v
}

func getIndex(t pool.PickResult) int { return t.Endpoint.Subchannel().(*fakeSubchannel).index }

func (fixture *poolFixture) pick(tb testing.TB, c pool.PickInfo) pool.PickResult {
	tb.Helper()
	pickResult, err := fixture.pickBlocking(c)
	if err != nil {
		tb.Fatal(err)
	}
	return pickResult
}

// pickBlocking picks as a transport does: again after each picker update, while the pick is pending.
func (fixture *poolFixture) pickBlocking(c pool.PickInfo) (pool.PickResult, error) {
	for {
		fixture.mu.Lock()
		pickerUpdated := fixture.pickerUpdated
		fixture.mu.Unlock()
		pickResult, err := fixture.group.Pick(c)
		if !errors.Is(err, pool.ErrPending) {
			return pickResult, err
		}
		c.Pending = pickResult.Pending
		<-pickerUpdated
	}
}

func assertPickError(t *testing.T, g *pool.EndpointGroup, expected string) {
	t.Helper()
	if _, err := g.Pick(pool.PickInfo{}); err == nil || !strings.Contains(err.Error(), expected) {
		t.Fatalf("Pick error = %v, expected %q", err, expected)
	}
}

func TestPickErrorNamesTheCause(t *testing.T) {
	fixture := newFixture(t)
	fixture.manualReady = true
	pending := pool.ErrPending.Error()
	http := fixture.NewGroup(func(inst *registry.Instance) bool { return inst.Protocol == registry.ProtocolHTTP })
	step := func(change func(), expected string) {
		t.Helper()
		before := fixture.updateCount.Load()
		change()
		assertPickError(t, fixture.group, expected)
		if fixture.updateCount.Load() == before {
			t.Fatalf("no OnPickerUpdate before the error %q", expected)
		}
	}
	assertPickError(t, fixture.group, pending)
	step(func() { fixture.Update(newView()) }, `no instance of service "orders" is registered`)
	step(func() { fixture.Update(&registry.View{Problems: []error{errors.New("no address")}}) }, "correctly: no address")
	step(func() { fixture.Update(newView(0)) }, pending)
	assertPickError(t, http, "matches this protocol, route and metadata (1 registered)")
	step(func() { fixture.subchannels[0].endpoint.SetDown(errors.New("refused")) }, "s0000:1: refused")
	fixture.subchannels[0].endpoint.SetConnecting()
	assertPickError(t, fixture.group, "refused")
	fixture.subchannels[0].endpoint.SetReady()
	fixture.pick(t, pool.PickInfo{})
	step(func() { fixture.Update(newWeightedView(0)) }, "weight 0")
	step(fixture.Close, "closed")
	assertPickError(t, fixture.NewGroup(acceptAll), "closed")
}

func TestFirstReadyEndpointWaitsForInitialConnects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixture := newFixture(t)
		fixture.manualReady = true
		fixture.Update(newView(0, 0, 0))
		fixture.subchannels[0].endpoint.SetReady()
		assertPickError(t, fixture.group, pool.ErrPending.Error())
		before := fixture.updateCount.Load()
		time.Sleep(30 * time.Millisecond)
		if actual := getIndex(fixture.pick(t, pool.PickInfo{})); actual != 0 || fixture.updateCount.Load() == before {
			t.Fatalf("picked %d after %d picker updates, expected 0 after one", actual, fixture.updateCount.Load()-before)
		}
		fixture.subchannels[1].endpoint.SetReady()
		fixture.pick(t, pool.PickInfo{})
	})
}

func TestLoadChangesCauseNoDialOrPickerUpdate(t *testing.T) {
	fixture := newFixture(t)
	fixture.Update(newView(0, 0, 0))
	updateCount := fixture.updateCount.Load()
	for i := range 1000 {
		fixture.Update(newView(i, 0, 2*i))
	}
	if fixture.dialCount.Load() != 3 || fixture.closeCount.Load() != 0 || fixture.updateCount.Load() != updateCount {
		t.Errorf("%d dials, %d closes, %d picker updates; expected 3, 0, 0", fixture.dialCount.Load(), fixture.closeCount.Load(), fixture.updateCount.Load()-updateCount)
	}
	v := newView(1, 2, 3)
	if allocs := testing.AllocsPerRun(100, func() { fixture.Update(v) }); allocs != 0 {
		t.Errorf("Update allocates %v times", allocs)
	}
}

func TestCountsSurviveMembershipChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixture := newFixture(t)
		fixture.Update(newView(0))
		var held []pool.PickResult
		for i := range 200 {
			if i == 100 {
				fixture.Update(newView(0, 0))
			}
			held = append(held, fixture.pick(t, pool.PickInfo{Streamed: true}))
		}
		if s := fixture.Stats(); s[0].InFlight > 102 || s[0].InFlight+s[1].InFlight != 200 {
			t.Errorf("the new endpoint did not receive its share of the calls: %+v", s)
		}
		for _, pickResult := range held {
			pickResult.Done(pool.DoneInfo{Streamed: true})
		}
		for _, s := range fixture.Stats() {
			if s.InFlight != 0 || s.Calls < 98 || s.Latency != 0 {
				t.Errorf("after the streams: %+v", s)
			}
		}
	})
}

func TestGroupsShareSubchannels(t *testing.T) {
	fixture := newFixture(t)
	fixture.Update(newView(0, 0, 0))
	second := fixture.NewGroup(func(inst *registry.Instance) bool { return inst.Address == "s0001:1" })
	fixture.group.Close()
	fixture.Update(newView(1, 1, 1, 1))
	if fixture.dialCount.Load() != 3 || fixture.closeCount.Load() != 2 {
		t.Errorf("%d dials and %d closes, expected 3 and 2", fixture.dialCount.Load(), fixture.closeCount.Load())
	}
	if pickResult, err := second.Pick(pool.PickInfo{}); err != nil || getIndex(pickResult) != 1 {
		t.Errorf("Pick = %+v, %v", pickResult, err)
	}
}

func TestExcludedEndpointIsSkippedIfPossible(t *testing.T) {
	for _, size := range []int{1, 2, 20} {
		fixture := newFixture(t)
		fixture.Update(newView(make([]int, size)...))
		excluded := fixture.subchannels[0].endpoint
		for range 500 {
			pickResult := fixture.pick(t, pool.PickInfo{Excluded: excluded})
			if (pickResult.Endpoint == excluded) != (size == 1) {
				t.Fatalf("of %d endpoints, picked %s", size, pickResult.Endpoint.Address())
			}
			pickResult.Done(pool.DoneInfo{Outcome: pool.NotSent})
		}
	}
}

func TestCallsRaceWithChanges(t *testing.T) {
	fixture := newFixture(t)
	fixture.Update(newView(0, 0))
	flapping := fixture.subchannels[1].endpoint
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			for i := range 5000 {
				pickResult, err := fixture.group.Pick(pool.PickInfo{})
				if err != nil || pickResult.Endpoint.Subchannel() == nil {
					t.Errorf("Pick = %+v, %v", pickResult, err)
					return
				}
				pickResult.Done(pool.DoneInfo{Outcome: pool.Outcome(i % 5), HasReport: i%3 == 0})
			}
		})
	}
	all.Go(func() {
		for range 500 {
			flapping.SetDown(errors.New("refused"))
			flapping.SetReady()
		}
	})
	for i := range 500 {
		fixture.Update(newView(make([]int, 2+i%12)...))
	}
	all.Wait()
	for _, s := range fixture.Stats() {
		if s.InFlight != 0 {
			t.Errorf("calls are still in flight: %+v", s)
		}
	}
	fixture.Close()
	if fixture.dialCount.Load() != fixture.closeCount.Load() {
		t.Errorf("%d subchannels dialled, %d closed", fixture.dialCount.Load(), fixture.closeCount.Load())
	}
}

func TestRedialBackoffGrowsAndResets(t *testing.T) {
	fixture := newFixture(t)
	fixture.Update(newView(0))
	ep := fixture.subchannels[0].endpoint
	for range 2 {
		for _, limit := range []time.Duration{20, 40, 80, 160, 320, 640, 1000, 1000} {
			if delay := ep.SetDown(nil); delay < limit*ms/2 || delay > limit*ms {
				t.Errorf("a delay of %v, expected half to all of %v", delay, limit*ms)
			}
		}
		ep.SetReady()
	}
}

func TestPickAndDoneDoNotAllocate(t *testing.T) {
	fixture := newFixture(t)
	fixture.Update(newView(make([]int, 20)...))
	if allocs := testing.AllocsPerRun(1000, func() { fixture.pick(t, pool.PickInfo{}).Done(pool.DoneInfo{HasReport: true}) }); allocs != 0 {
		t.Errorf("%v allocations per call", allocs)
	}
}

func BenchmarkPickAndDone(b *testing.B) {
	for _, size := range []int{3, 10, 5000} {
		for _, reported := range []bool{false, true} {
			b.Run(fmt.Sprintf("endpoints=%d/reported=%v", size, reported), func(b *testing.B) {
				fixture := newFixture(b)
				fixture.Update(newView(make([]int, size)...))
				b.ReportAllocs()
				b.ResetTimer()
				b.RunParallel(func(pb *testing.PB) {
					var running [32]pool.PickResult
					for i := 0; pb.Next(); i++ {
						pickResult := &running[i%len(running)]
						if pickResult.Endpoint != nil {
							pickResult.Done(pool.DoneInfo{HasReport: reported})
						}
						*pickResult, _ = fixture.group.Pick(pool.PickInfo{})
					}
				})
			})
		}
	}
}

func BenchmarkPickAlone(b *testing.B) {
	for _, size := range []int{10, 5000} {
		b.Run(fmt.Sprintf("endpoints=%d", size), func(b *testing.B) { benchmarkPicks(b, newView(make([]int, size)...), pool.PickInfo{}) })
	}
}

// Each tag, and the untagged set, has as many endpoints as BenchmarkPickAlone picks from.
func BenchmarkPickByTag(b *testing.B) {
	for _, tag := range []string{"", "gray", "absent"} {
		b.Run("endpoints=10/tag="+tag, func(b *testing.B) {
			benchmarkPicks(b, newTaggedView(slices.Repeat([]string{"", "gray", "blue"}, 10)...), pool.PickInfo{Tag: tag})
		})
	}
}

func benchmarkPicks(b *testing.B, v *registry.View, c pool.PickInfo) {
	fixture := newFixture(b)
	fixture.Update(v)
	var running [256]pool.PickResult
	var picking time.Duration
	b.ReportAllocs()
	for b.Loop() {
		start := time.Now()
		for i := range running {
			running[i], _ = fixture.group.Pick(c)
		}
		picking += time.Since(start)
		for i, pickResult := range running {
			pickResult.Done(pool.DoneInfo{HasReport: true, Report: loadreport.Report{InFlight: i % 40, Latency: ms}})
		}
	}
	b.ReportMetric(float64(picking)/float64(b.N*len(running)), "ns/op")
}
