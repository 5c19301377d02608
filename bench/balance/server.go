//go:build linux

package main

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/orca"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

const (
	service     = "bench.Worker"
	workMethod  = "/" + service + "/Work"
	heavyMethod = "/" + service + "/Heavy"
	noOpMethod  = "/" + service + "/NoOp"

	// usageWindow is the time constant of the averages in ORCA reports.
	usageWindow = 500 * time.Millisecond
)

// message is both request and reply. A request holds the call's service time in nanoseconds.
type message = wrapperspb.Int64Value

// worker simulates a server's application: a fixed number of slots behind a FIFO queue.
type worker struct {
	faultSchedule
	clock *clock
	// failsFrom is when the worker starts to fail every call.
	failsFrom  time.Duration
	handlerCPU time.Duration

	// receivedCount is the calls since the clock started, and shedCount those of them that an interceptor refused.
	receivedCount, shedCount atomic.Int64

	mu         sync.Mutex
	slotFreeAt []time.Duration // when each slot finishes the calls scheduled on it
	// Sums that decay over usageWindow, as of updatedAt.
	busy, calls, errors float64
	updatedAt           time.Duration
}

func (w *worker) register(srv *grpc.Server) {
	srv.RegisterService(&grpc.ServiceDesc{ServiceName: service, Methods: []grpc.MethodDesc{
		w.newUnaryMethod("Work", w.handleWork),
		w.newUnaryMethod("Heavy", w.handleWork),
		w.newUnaryMethod("NoOp", func(_ context.Context, request any) (any, error) { return request, nil }),
	}}, nil)
}

func (w *worker) newUnaryMethod(name string, handler grpc.UnaryHandler) grpc.MethodDesc {
	info := &grpc.UnaryServerInfo{FullMethod: "/" + service + "/" + name}
	return grpc.MethodDesc{
		MethodName: name,
		Handler: func(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
			if w.clock.isStarted() {
				w.receivedCount.Add(1)
			}
			request := new(message)
			if err := decode(request); err != nil {
				return nil, err
			}
			if intercept == nil {
				return handler(ctx, request)
			}
			handled := false
			reply, err := intercept(ctx, request, info, func(ctx context.Context, request any) (any, error) {
				handled = true
				return handler(ctx, request)
			})
			if !handled && ctx.Err() == nil && w.clock.isStarted() {
				w.shedCount.Add(1)
			}
			return reply, err
		},
	}
}

func (w *worker) handleWork(ctx context.Context, request any) (any, error) {
	work := time.Duration(request.(*message).Value)
	if !w.clock.isStarted() {
		sleep(work)
		return request, nil
	}
	now := w.clock.now()
	if now >= w.failsFrom {
		w.reportLoad(ctx, 0, 1)
		return nil, status.Error(codes.Unavailable, "injected server failure")
	}
	expiry := now + callTimeout
	if d, ok := ctx.Deadline(); ok {
		expiry = now + time.Until(d)
	}
	end, busy := w.scheduleCall(now, work, expiry)
	burnCPU(w.handlerCPU)
	w.clock.sleepUntil(w.getFinishTime(min(end, expiry), 0))
	if end >= expiry {
		w.reportLoad(ctx, busy, 1)
		return nil, status.Error(codes.DeadlineExceeded, "the call expired")
	}
	w.reportLoad(ctx, busy, 0)
	return request, nil
}

// scheduleCall queues a call, and returns its end time and its service time. Since
// slots are reserved in advance, a handler that wakes late does not reduce the capacity.
// A call that expires in the queue takes no slot.
func (w *worker) scheduleCall(now, work, expiry time.Duration) (end, busy time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	slot := slices.Index(w.slotFreeAt, slices.Min(w.slotFreeAt))
	start := max(now, w.slotFreeAt[slot])
	if start >= expiry {
		return expiry, 0
	}
	busy = scaleDuration(work, w.slowdown(start))
	w.slotFreeAt[slot] = w.getFinishTime(start, busy)
	return w.slotFreeAt[slot], busy
}

// reportLoad counts a finished call and attaches the load to its response, if the server has ORCA enabled.
func (w *worker) reportLoad(ctx context.Context, busy time.Duration, errors float64) {
	recorder := orca.CallMetricsRecorderFromContext(ctx)
	if recorder == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	now, window := w.clock.now(), usageWindow.Seconds()
	decay := math.Exp((w.updatedAt - now).Seconds() / window)
	w.busy, w.calls, w.errors, w.updatedAt = w.busy*decay+busy.Seconds(), w.calls*decay+1, w.errors*decay+errors, now
	recorder.SetApplicationUtilization(w.busy / window / float64(len(w.slotFreeAt)))
	recorder.SetQPS(w.calls / window)
	recorder.SetEPS(w.errors / window)
}
