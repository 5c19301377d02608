package balancer_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/usherlb/usher/balancer"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/loadreport"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/zoo"
)

const (
	unaryMethod = testpb.TestService_UnaryCall_FullMethodName
	// noHedgeWait is how long a test stalls a call to show that it gets no hedge.
	noHedgeWait = 150 * time.Millisecond
)

// attemptHandler handles an attempt at the instance whose address and id is address.
type attemptHandler func(ctx context.Context, address string) error

// script assigns one handler to each attempt of a call, in order of arrival. Further attempts succeed.
type script struct {
	handlers  []attemptHandler
	mu        sync.Mutex
	addresses []string
}

func (s *script) getAddresses() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.addresses
}

// scriptedFleet is a service whose instances share scripts, which a call selects by its ResponseSize.
type scriptedFleet struct {
	*client
	cluster      *cluster
	scripts      sync.Map
	scriptCount  atomic.Int32
	attemptCount atomic.Int64
	fallback     atomic.Pointer[attemptHandler] // for calls without a script
}

type scriptedServer struct {
	testpb.UnimplementedTestServiceServer
	fleet   *scriptedFleet
	address string
}

func (s scriptedServer) UnaryCall(ctx context.Context, request *testpb.SimpleRequest) (*testpb.SimpleResponse, error) {
	s.fleet.attemptCount.Add(1)
	_ = grpc.SetTrailer(ctx, metadata.Pairs("server", s.address))
	var handler attemptHandler = succeed
	if value, ok := s.fleet.scripts.Load(request.GetResponseSize()); ok {
		script := value.(*script)
		script.mu.Lock()
		if index := len(script.addresses); index < len(script.handlers) {
			handler = script.handlers[index]
		}
		script.addresses = append(script.addresses, s.address)
		script.mu.Unlock()
	} else if fallback := s.fleet.fallback.Load(); fallback != nil {
		handler = *fallback
	}
	return &testpb.SimpleResponse{ServerId: s.address}, handler(ctx, s.address)
}

func succeed(ctx context.Context, address string) error {
	return grpc.SetHeader(ctx, metadata.Pairs("server", address))
}

// stall sends the response headers, and waits until the client cancels the attempt.
func stall(ctx context.Context, address string) error {
	_ = grpc.SendHeader(ctx, metadata.Pairs("server", address))
	<-ctx.Done()
	return ctx.Err()
}

func succeedLate(ctx context.Context, address string) error {
	time.Sleep(noHedgeWait)
	return succeed(ctx, address)
}

func shed(ctx context.Context, address string) error {
	_ = grpc.SetTrailer(ctx, metadata.Pairs(loadreport.ShedHeader, address))
	return status.Error(codes.Unavailable, "overloaded")
}

func failWith(code codes.Code) attemptHandler {
	return func(context.Context, string) error { return status.Error(code, "scripted") }
}

func startScriptedFleet(t *testing.T, instanceCount int, hedgePrefixes []string, opts ...grpc.DialOption) *scriptedFleet {
	f := &scriptedFleet{cluster: newCluster(t)}
	settings := testutil.Must(json.Marshal(registry.Settings{Hedge: hedgePrefixes}))
	testutil.Must(f.cluster.zk.Create(t.Context(), "/servers/orders", settings, zoo.Persistent, zoo.WithParents()))
	for range instanceCount {
		listener := testutil.Must(net.Listen("tcp", "127.0.0.1:0"))
		address, server := listener.Addr().String(), grpc.NewServer(grpc.WaitForHandlers(true))
		testpb.RegisterTestServiceServer(server, scriptedServer{fleet: f, address: address})
		var serving sync.WaitGroup
		serving.Go(func() { _ = server.Serve(listener) })
		t.Cleanup(func() {
			server.Stop()
			serving.Wait()
		})
		f.cluster.addInstance(registry.Instance{Address: address, ID: address})
	}
	f.client = dial(t, f.cluster.servers, opts...)
	seen := map[string]bool{}
	testutil.WaitUntil(t, "every instance has answered", func() bool {
		seen[testutil.Must(f.call(testutil.Timeout))] = true
		return len(seen) == instanceCount
	})
	f.fillBudget()
	return f
}

// fillBudget makes enough calls for a latency estimate and several hedges.
func (f *scriptedFleet) fillBudget() {
	for range 200 {
		testutil.Must(f.call(testutil.Timeout))
	}
}

func (f *scriptedFleet) addScript(handlers ...attemptHandler) (*testpb.SimpleRequest, *script) {
	id, s := f.scriptCount.Add(1), &script{handlers: handlers}
	f.scripts.Store(id, s)
	return &testpb.SimpleRequest{ResponseSize: id}, s
}

// runScript makes one call, and returns the addresses of its attempts and of the reply.
func (f *scriptedFleet) runScript(handlers ...attemptHandler) (attempts []string, winner string, err error) {
	request, s := f.addScript(handlers...)
	reply, err := f.UnaryCall(testutil.NewContext(f.t, testutil.Timeout), request)
	return s.getAddresses(), reply.GetServerId(), err
}

func withHedgingPolicy(policy string) grpc.DialOption {
	return grpc.WithDefaultServiceConfig(`{"methodConfig":[{"name":[{"service":"grpc.testing.TestService"}],"hedgingPolicy":` + policy + `}]}`)
}

// delayedHedging has a minimum delay, so that scheduling delays on a busy machine do not spend the budget.
var delayedHedging = withHedgingPolicy(`{"maxAttempts":2,"hedgingDelay":"0.05s"}`)

func TestHedgeReturnsOnlyWinnersValues(t *testing.T) {
	var interceptedCount, finishCount atomic.Int64
	countCall := func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoker grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		interceptedCount.Add(1)
		return invoker(ctx, method, request, reply, conn, opts...)
	}
	f := startScriptedFleet(t, 2, nil, delayedHedging, grpc.WithChainUnaryInterceptor(countCall))
	descriptor := new(testpb.SimpleResponse).ProtoReflect().Descriptor()
	for _, reply := range []proto.Message{&testpb.SimpleResponse{Username: "stale"}, dynamicpb.NewMessage(descriptor)} {
		canceled := make(chan struct{})
		request, s := f.addScript(func(ctx context.Context, address string) error {
			defer close(canceled)
			return stall(ctx, address)
		})
		interceptedCount.Store(0)
		finishCount.Store(0)
		var header, trailer metadata.MD
		var server peer.Peer
		finishErr := context.Canceled
		err := f.conn.Invoke(testutil.NewContext(t, 2*testutil.Timeout), unaryMethod, request, reply,
			grpc.Header(&header), grpc.Trailer(&trailer), grpc.Peer(&server), grpc.OnFinish(func(err error) {
				finishCount.Add(1)
				finishErr = err
			}))
		attempts := s.getAddresses()
		if err != nil || len(attempts) != 2 || attempts[0] == attempts[1] {
			t.Fatalf("error %v and attempts at %v; expected success on a second instance", err, attempts)
		}
		expected := attempts[1]
		if !proto.Equal(reply, &testpb.SimpleResponse{ServerId: expected}) || header["server"][0] != expected || trailer["server"][0] != expected || server.Addr.String() != expected {
			t.Errorf("reply %v, header %v, trailer %v and peer %v; expected those of %s", reply, header, trailer, server.Addr, expected)
		}
		if interceptedCount.Load() != 1 || finishCount.Load() != 1 || finishErr != nil {
			t.Errorf("%d intercepted calls and %d OnFinish calls with %v; expected one each, without an error", interceptedCount.Load(), finishCount.Load(), finishErr)
		}
		select {
		case <-canceled:
		case <-time.After(testutil.Timeout):
			t.Fatal("the first attempt was not canceled")
		}
	}
}

func TestHedgeOutcomes(t *testing.T) {
	f := startScriptedFleet(t, 2, nil, delayedHedging)
	// newOrderedHandlers returns handlers of which first runs once the second attempt has arrived.
	newOrderedHandlers := func(first, second attemptHandler) []attemptHandler {
		arrived := make(chan struct{})
		return []attemptHandler{
			func(ctx context.Context, address string) error {
				select {
				case <-arrived:
				case <-ctx.Done():
				}
				return first(ctx, address)
			},
			func(ctx context.Context, address string) error {
				close(arrived)
				return second(ctx, address)
			},
		}
	}
	for _, test := range []struct {
		name          string
		first, second attemptHandler
		expectedCode  codes.Code
		winnerIndex   int
	}{
		{"first attempt wins", succeed, stall, codes.OK, 0},
		{"server error of the hedge is ignored", succeedLate, failWith(codes.Internal), codes.OK, 0},
		{"server error of the first attempt is ignored", failWith(codes.Unavailable), succeedLate, codes.OK, 1},
		{"client error of the hedge is final", stall, failWith(codes.NotFound), codes.NotFound, 0},
		{"client error of the first attempt is final", failWith(codes.NotFound), stall, codes.NotFound, 0},
		{"both fail", failWith(codes.DataLoss), failWith(codes.Internal), codes.DataLoss, 0},
		{"no third attempt after sheds", shed, shed, codes.Unavailable, 0},
	} {
		attempts, winner, err := f.runScript(newOrderedHandlers(test.first, test.second)...)
		if status.Code(err) != test.expectedCode || len(attempts) != 2 || err == nil && winner != attempts[test.winnerIndex] {
			t.Errorf("%s: error %v, attempts at %v, reply from %q; expected %v, from attempt %d of 2", test.name, err, attempts, winner, test.expectedCode, test.winnerIndex+1)
		}
		f.fillBudget()
	}
}

func TestCallsThatMustNotBeHedged(t *testing.T) {
	overridden := `{"methodConfig":[{"name":[{}],"hedgingPolicy":{"maxAttempts":2}},{"name":[{"service":"grpc.testing.TestService","method":"UnaryCall"}]}]}`
	for name, test := range map[string]struct {
		instanceCount int
		prefixes      []string
		option        grpc.DialOption
	}{
		"unmarked":             {2, nil, grpc.EmptyDialOption{}},
		"partial segment":      {2, []string{"/grpc.testing.TestService/Unary"}, grpc.EmptyDialOption{}},
		"one instance":         {1, []string{"/"}, grpc.WithDefaultCallOptions(grpc.WaitForReady(true))},
		"more specific config": {2, nil, grpc.WithDefaultServiceConfig(overridden)},
		"one attempt":          {2, nil, withHedgingPolicy(`{"maxAttempts":1}`)},
		"before hedgingDelay":  {2, nil, withHedgingPolicy(`{"maxAttempts":2,"hedgingDelay":"60s"}`)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			attempts, _, err := startScriptedFleet(t, test.instanceCount, test.prefixes, test.option).runScript(succeedLate)
			if err != nil || len(attempts) != 1 {
				t.Errorf("error %v and attempts at %v; expected one successful attempt", err, attempts)
			}
		})
	}
}

func TestHedgingFollowsSettings(t *testing.T) {
	f := startScriptedFleet(t, 2, nil)
	reg := connectRegistry(t, f.cluster.servers)
	for expectedCount, prefixes := range [][]string{{"/"}, nil} {
		expectedCount = 2 - expectedCount
		testutil.Must(reg.ReplaceSettings(t.Context(), "orders", registry.Settings{Hedge: prefixes}))
		testutil.WaitUntil(t, fmt.Sprintf("a late call has %d attempts", expectedCount), func() bool {
			f.fillBudget()
			attempts, _, err := f.runScript(succeedLate)
			return err == nil && len(attempts) == expectedCount
		})
	}
}

func TestHedgingPolicy(t *testing.T) {
	f := startScriptedFleet(t, 2, nil, withHedgingPolicy(`{"maxAttempts":"3","hedgingDelay":"0.05s","nonFatalStatusCodes":["ABORTED"]}`))
	for name, first := range map[string]attemptHandler{"late": stall, "non-fatal code": failWith(codes.Aborted), "shed": shed} {
		attempts, winner, err := f.runScript(first)
		if err != nil || len(attempts) != 2 || winner == attempts[0] {
			t.Errorf("%s: error %v, attempts at %v, reply from %q; expected a reply from a second instance", name, err, attempts, winner)
		}
	}
}

func TestInvalidHedgingPolicy(t *testing.T) {
	reg := connectRegistry(t, newCluster(t).servers)
	for policy, expected := range map[string]string{
		`{}`:                "maxAttempts is missing",
		`{"maxAttempts":0}`: "maxAttempts 0",
		`{"maxAttempts":2,"hedgingDelay":"soon"}`:          `hedgingDelay "soon"`,
		`{"maxAttempts":2,"nonFatalStatusCodes":["BUSY"]}`: "BUSY",
	} {
		_, err := balancer.NewClient(reg, "orders", plaintext, withHedgingPolicy(policy))
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: error %v; expected %q in it", policy, err, expected)
		}
	}
}

func TestHedgeBudgetBoundsExtraCalls(t *testing.T) {
	f := startScriptedFleet(t, 3, nil, delayedHedging)
	var slowDown attemptHandler = func(context.Context, string) error {
		time.Sleep(noHedgeWait)
		return nil
	}
	f.fallback.Store(&slowDown)
	const callerCount, callsPerCaller, maxSavedHedges = 100, 6, 50
	before := f.attemptCount.Load()
	f.measureShare(new(backend), callerCount, callsPerCaller)
	extraCount := f.attemptCount.Load() - before - callerCount*callsPerCaller
	if limit := min(before/20, maxSavedHedges) + callerCount*callsPerCaller/20 + 1; extraCount < 1 || extraCount > limit {
		t.Errorf("%d extra calls; expected 1 to %d", extraCount, limit)
	}
}

func TestShedCallIsRetriedOnce(t *testing.T) {
	f := startScriptedFleet(t, 3, nil)
	forwardShed := func(ctx context.Context, _ string) error { return shed(ctx, "another instance") }
	for _, test := range []struct {
		name          string
		handlers      []attemptHandler
		expectedCode  codes.Code
		expectedCount int
	}{
		{"shed", []attemptHandler{shed}, codes.OK, 2},
		{"shed twice", []attemptHandler{shed, shed}, codes.Unavailable, 2},
		{"no marker", []attemptHandler{failWith(codes.Unavailable)}, codes.Unavailable, 1},
		{"forwarded marker", []attemptHandler{forwardShed}, codes.Unavailable, 1},
	} {
		attempts, _, err := f.runScript(test.handlers...)
		if status.Code(err) != test.expectedCode || len(attempts) != test.expectedCount || len(attempts) == 2 && attempts[0] == attempts[1] {
			t.Errorf("%s: error %v and attempts at %v; expected %v from %d distinct instances", test.name, err, attempts, test.expectedCode, test.expectedCount)
		}
	}
}

func TestShedCallWithoutOtherInstanceKeepsItsError(t *testing.T) {
	attempts, _, err := startScriptedFleet(t, 1, nil, grpc.WithDefaultCallOptions(grpc.WaitForReady(true))).runScript(shed)
	if status.Convert(err).Message() != "overloaded" || len(attempts) != 1 {
		t.Errorf("error %v and attempts at %v; expected the server's error from one attempt", err, attempts)
	}
}

func TestSecondAttemptKeepsConfiguredTimeout(t *testing.T) {
	const config = `{"methodConfig":[{"name":[{}],"timeout":"60s"}]}`
	const firstDuration = time.Second
	f := startScriptedFleet(t, 2, nil, grpc.WithDefaultServiceConfig(config))
	remaining := make(chan time.Duration, 1)
	request, _ := f.addScript(func(ctx context.Context, address string) error {
		time.Sleep(firstDuration)
		return shed(ctx, address)
	}, func(ctx context.Context, _ string) error {
		deadline, _ := ctx.Deadline()
		remaining <- time.Until(deadline)
		return nil
	})
	testutil.Must(f.UnaryCall(t.Context(), request))
	if actual, limit := <-remaining, time.Minute-firstDuration/2; actual > limit {
		t.Errorf("the retry has a timeout of %v; expected under %v", actual, limit)
	}
}

func TestShedsAreBudgetedAndEjectNoInstance(t *testing.T) {
	f := startScriptedFleet(t, 2, []string{"/"})
	var handler attemptHandler = shed
	f.fallback.Store(&handler)
	const callCount, maxSavedRetries = 300, 100
	before := f.attemptCount.Load()
	for range callCount {
		if _, err := f.call(testutil.Timeout); status.Code(err) != codes.Unavailable {
			t.Fatalf("error %v; expected UNAVAILABLE", err)
		}
	}
	if extraCount := f.attemptCount.Load() - before - callCount; extraCount < 1 || extraCount > maxSavedRetries {
		t.Errorf("%d extra calls; expected 1 to %d", extraCount, maxSavedRetries)
	}
	for _, endpoint := range balancer.Stats()["orders"] {
		if endpoint.Failures != 0 {
			t.Errorf("%s has %d failures; expected none", endpoint.Address, endpoint.Failures)
		}
	}
	if attempts, _, err := f.runScript(succeedLate); err != nil || len(attempts) != 1 {
		t.Errorf("error %v and attempts at %v; expected no hedge after overload", err, attempts)
	}
}
