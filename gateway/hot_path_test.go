package gateway_test

import (
	"runtime/debug"
	"slices"
	"testing"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/registry"
)

// hotPath is a kind of request. Its client and backend do not allocate, so every allocation is the gateway's.
type hotPath struct {
	protocol     string
	startBackend func(testing.TB) (address string)
	// dial returns a function that sends one request to address and reads the response.
	dial func(tb testing.TB, address string) (roundTrip func())
	// maxAllocations bounds the heap allocations per request.
	maxAllocations float64
}

var hotPaths = map[string]hotPath{
	"UnaryGRPC": {registry.ProtocolGRPC, startRawGRPCBackend, dialRawGRPCClient, 4},
	"HTTP1":     {registry.ProtocolHTTP, startRawHTTP1Backend, dialRawHTTP1Client, 6},
}

// startProxy starts a gateway with two registered backends, and returns the round trip of a client of the gateway.
func (p hotPath) startProxy(tb testing.TB) (roundTrip func()) {
	fixture := startGateway(tb, gateway.Config{})
	for range 2 {
		fixture.register(registry.Instance{Service: "test", Address: p.startBackend(tb), Protocol: p.protocol, Routes: []string{"/"}})
	}
	roundTrip = p.dial(tb, fixture.addr)
	for range 200 { // Open the upstream connections, and fill the buffer pools and the HPACK tables.
		roundTrip()
	}
	return roundTrip
}

// BenchmarkProxy measures sequential requests on one connection. The time includes the client and the backend.
func BenchmarkProxy(b *testing.B) {
	for name, path := range hotPaths {
		b.Run(name, func(b *testing.B) { benchmarkRoundTrip(b, path.startProxy(b)) })
	}
}

// BenchmarkDirect is the baseline for BenchmarkProxy: the same requests without a gateway.
func BenchmarkDirect(b *testing.B) {
	for name, path := range hotPaths {
		b.Run(name, func(b *testing.B) { benchmarkRoundTrip(b, path.dial(b, path.startBackend(b))) })
	}
}

func benchmarkRoundTrip(b *testing.B, roundTrip func()) {
	b.ReportAllocs()
	for b.Loop() {
		roundTrip()
	}
}

// AllocsPerRun counts the allocations of the whole process, so this test is not parallel.
func TestHotPathAllocations(t *testing.T) {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("the race detector makes sync.Pool drop items, which adds allocations")
	}
	const requestCount = 1000
	for name, path := range hotPaths {
		t.Run(name, func(t *testing.T) {
			if count := testing.AllocsPerRun(requestCount, path.dial(t, path.startBackend(t))); count > 0 {
				t.Fatalf("the client and the backend make %v allocations per request, expected 0", count)
			}
			if count := testing.AllocsPerRun(requestCount, path.startProxy(t)); count > path.maxAllocations {
				t.Errorf("the gateway makes %v allocations per request, expected at most %v", count, path.maxAllocations)
			}
		})
	}
}
