//go:build unix

package faults

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/usherlb/usher/examples/greeter"
	"github.com/usherlb/usher/internal/testutil"
)

// Call IDs start at 1, and alternate between the two paths.
const (
	viaPlugin = iota
	viaGateway
	pathCount
)

func getPath(call int) int { return call % pathCount }

const (
	callInterval = 4 * time.Millisecond
	// maxPending and maxFailures bound the memory of a run in which every call hangs or fails.
	maxPending  = 5000
	maxFailures = 5000
)

// loadGenerator starts calls at a constant rate, regardless of earlier results, and never retries one.
type loadGenerator struct {
	t     *testing.T
	pause func() // returns once the calls in flight have ended

	mu             sync.Mutex
	conns          [pathCount]*grpc.ClientConn
	pending        map[int]bool
	serverByCall   []uint8 // by call ID: 1 + the index of the server that ran the call, or 0
	duplicateCalls []int   // calls that ran more than once
	failures       []callFailure
	successCounts  [pathCount]int
	failureCount   int
	misroutedCount int // among the failed calls
}

type callFailure struct {
	call      int
	startTime time.Time
	err       error
}

func (f callFailure) String() string {
	return fmt.Sprintf("call %d through the %s at %s: %v",
		f.call, [pathCount]string{"plugin", "gateway"}[getPath(f.call)], f.startTime.Format("15:04:05.000"), f.err)
}

func newLoadGenerator(t *testing.T) *loadGenerator {
	// serverByCall is preallocated for the whole run, so that its growth is not reported as a leak.
	return &loadGenerator{t: t, pause: func() {}, pending: map[int]bool{}, serverByCall: make([]uint8, 1, 1+(*soak+testutil.Timeout)/callInterval)}
}

func (l *loadGenerator) resume() {
	ctx, cancel := context.WithCancel(context.Background())
	var calls sync.WaitGroup
	l.pause = func() {
		cancel()
		calls.Wait()
	}
	calls.Go(func() {
		for ticks := time.Tick(callInterval); ctx.Err() == nil; <-ticks {
			l.mu.Lock()
			if len(l.pending) < maxPending {
				call := len(l.serverByCall)
				conn := l.conns[getPath(call)]
				l.serverByCall, l.pending[call] = append(l.serverByCall, 0), true
				calls.Go(func() { l.sendCall(conn, call) })
			}
			l.mu.Unlock()
		}
	})
}

var errMisrouted = errors.New("the call reached another service")

func callGreeter(ctx context.Context, conn *grpc.ClientConn, call int) error {
	ctx, cancel := context.WithTimeout(ctx, testutil.Timeout)
	defer cancel()
	name := strconv.Itoa(call)
	reply, err := greeter.NewGreeterClient(conn).SayHello(ctx, &greeter.SayHelloRequest{Name: name})
	if err != nil {
		return err
	}
	if strings.HasPrefix(reply.GetGreeting(), otherService) {
		return errMisrouted
	}
	return checkf(reply.GetGreeting() == name, "received the response to call %q", reply.GetGreeting())
}

func (l *loadGenerator) sendCall(conn *grpc.ClientConn, call int) {
	startTime := time.Now()
	err := callGreeter(l.t.Context(), conn, call)
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.pending, call)
	if errors.Is(err, errMisrouted) {
		l.misroutedCount++
	}
	if err == nil {
		l.successCounts[getPath(call)]++
		return
	}
	l.failureCount++
	if len(l.failures) < maxFailures {
		l.failures = append(l.failures, callFailure{call, startTime, err})
	}
}

func (l *loadGenerator) setConn(path int, conn *grpc.ClientConn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.conns[path] = conn
}

func (l *loadGenerator) recordExecution(server, call int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.serverByCall[call] != 0 {
		l.duplicateCalls = append(l.duplicateCalls, call)
	}
	l.serverByCall[call] = uint8(1 + server)
}

// getNextCallID returns the ID of the next call.
func (l *loadGenerator) getNextCallID() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.serverByCall)
}

// waitForCallRange waits until the calls with IDs from first to last have started and ended.
func (l *loadGenerator) waitForCallRange(first, last int) {
	l.t.Helper()
	testutil.WaitUntilNoError(l.t, func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		unfinished := slices.DeleteFunc(slices.Sorted(maps.Keys(l.pending)), func(call int) bool { return call < first || call > last })
		return checkf(len(l.serverByCall) > last && len(unfinished) == 0, "of calls %d to %d, these have not ended: %v", first, last, unfinished)
	})
}

// waitForCalls waits until the next n calls have ended.
func (l *loadGenerator) waitForCalls(n int) {
	l.t.Helper()
	first := l.getNextCallID()
	l.waitForCallRange(first, first+n-1)
}

// removeExpectedFailures removes the failures for which expected returns true, and returns their count.
// server is -1 for a call that did not run.
func (l *loadGenerator) removeExpectedFailures(expected func(f callFailure, server int) bool) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	before := len(l.failures)
	l.failures = slices.DeleteFunc(l.failures, func(f callFailure) bool { return expected(f, int(l.serverByCall[f.call])-1) })
	l.failureCount -= before - len(l.failures)
	return before - len(l.failures)
}

func (l *loadGenerator) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return fmt.Sprintf("%d calls succeeded through the plugin and %d through the gateways, %d failed, %d reached the wrong service, %d ran twice",
		l.successCounts[viaPlugin], l.successCounts[viaGateway], l.failureCount, l.misroutedCount, len(l.duplicateCalls))
}

// stopAndVerify stops the load, and fails the test if a call failed unexpectedly or ran twice.
func (l *loadGenerator) stopAndVerify() {
	l.t.Helper()
	l.pause()
	testutil.WaitUntilNoError(l.t, func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		runs := len(slices.DeleteFunc(slices.Clone(l.serverByCall), func(server uint8) bool { return server == 0 }))
		return checkf(runs >= l.successCounts[viaPlugin]+l.successCounts[viaGateway], "the servers reported only %d calls", runs)
	})
	l.t.Log(l)
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, f := range l.failures[:min(len(l.failures), 20)] {
		l.t.Error(f)
	}
	if len(l.duplicateCalls) > 0 {
		l.t.Errorf("these calls ran twice: %v", l.duplicateCalls)
	}
}
