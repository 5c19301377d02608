package plugin

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	grpcbalancer "google.golang.org/grpc/balancer"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/usherlb/usher/internal/pool"
	"github.com/usherlb/usher/loadreport"
)

// waitingPicker queues calls until the service's first view.
type waitingPicker struct{ update *resolverUpdate }

func (p waitingPicker) Pick(info grpcbalancer.PickInfo) (grpcbalancer.PickResult, error) {
	if p.update.shouldFailFast(info.Ctx) {
		return grpcbalancer.PickResult{}, p.update.err
	}
	return grpcbalancer.PickResult{}, grpcbalancer.ErrNoSubConnAvailable
}

type picker struct{ *usherBalancer }

func (p picker) Pick(info grpcbalancer.PickInfo) (grpcbalancer.PickResult, error) {
	streamed := isStreamed(info.FullMethodName)
	call := pool.PickInfo{Streamed: streamed, Pending: p.pendingPicks.take(info.Ctx)}
	attempt := p.interceptor.findAttempt(info.Ctx, info.FullMethodName)
	if attempt != nil {
		call.Excluded = attempt.excluded
	}
	if header := p.group.KeyHeader(); header != "" {
		call.Key = strings.Join(metadata.ValueFromOutgoingContext(info.Ctx, header), ";")
	}
	if rule := p.group.TagRule(); rule != nil {
		call.Tag = cmp.Or(getFirstValue(info.Ctx, rule.Header), p.tag)
		if call.Tag != "" {
			call.ForceTag = getFirstValue(info.Ctx, rule.ForceHeader)
		}
	}
	pickResult, err := p.group.PickRouted(call, info.FullMethodName, func(name string) string { return getFirstValue(info.Ctx, name) })
	if errors.Is(err, pool.ErrPending) {
		p.pendingPicks.put(info.Ctx, pickResult.Pending)
		return grpcbalancer.PickResult{}, grpcbalancer.ErrNoSubConnAvailable
	}
	if err != nil && call.Excluded != nil {
		return grpcbalancer.PickResult{}, errNoOtherInstance
	}
	if err != nil {
		// gRPC maps this error to UNAVAILABLE, except for wait-for-ready calls. A wrapped status would fail those too, so
		// only the text is returned.
		return grpcbalancer.PickResult{}, errors.New(err.Error())
	}
	headers, err := getMissingHeaders(info.Ctx, pickResult.Endpoint)
	if call.Excluded != nil && pickResult.Endpoint.Address() == call.Excluded.Address() {
		err = errNoOtherInstance
	}
	if err != nil {
		pickResult.Done(pool.DoneInfo{Outcome: pool.NotSent})
		return grpcbalancer.PickResult{}, err
	}
	if attempt != nil {
		attempt.onPick(pickResult)
	}
	isSecondAttempt := call.Excluded != nil
	return grpcbalancer.PickResult{
		SubConn:  *pickResult.Endpoint.Subchannel().(*subchannel).subConn.Load(),
		Done:     func(info grpcbalancer.DoneInfo) { p.endCall(pickResult, &info, streamed, isSecondAttempt) },
		Metadata: headers,
	}, nil
}

// errNoOtherInstance ends a second attempt, also a wait-for-ready one. The caller gets the result of the first.
var errNoOtherInstance = status.Error(codes.Unavailable, "no other instance is available")

func (p picker) endCall(pickResult pool.PickResult, info *grpcbalancer.DoneInfo, streamed, isSecondAttempt bool) {
	result := newDoneInfo(info, streamed)
	if isSecondAttempt && result.Outcome == pool.Canceled {
		result.Streamed = true // The duration of a hedge that lost says nothing about its endpoint.
	}
	if result.Outcome == pool.Failed && status.Code(info.Err) == codes.Unavailable && pickResult.Endpoint.HasShed(info.Trailer[loadreport.ShedHeader]...) {
		result.Outcome = pool.Shed
		if p.interceptor != nil {
			p.interceptor.sheds.put(info.Err, pickResult)
		}
	}
	if !result.HasReport {
		recordORCAReport(pickResult.Endpoint, info.Trailer)
	}
	pickResult.Done(result)
}

func recordORCAReport(endpoint *pool.Endpoint, trailer metadata.MD) {
	values := trailer[loadreport.ORCAHeader]
	if len(values) == 0 {
		return
	}
	report, err := loadreport.ParseORCA(values[len(values)-1])
	if err == nil {
		endpoint.RecordORCAReport(report)
	}
}

func getFirstValue(ctx context.Context, header string) string {
	if values := metadata.ValueFromOutgoingContext(ctx, header); len(values) > 0 {
		return values[0]
	}
	return ""
}

// getMissingHeaders returns the headers of endpoint that the call lacks. gRPC lets a picker add metadata but not
// replace it, and with two values a call might silently reach another group or version. A call with a conflicting
// value therefore fails.
func getMissingHeaders(ctx context.Context, endpoint *pool.Endpoint) (metadata.MD, error) {
	overrides := endpoint.RequestOverrides()
	if overrides == nil {
		return nil, nil
	}
	missing := overrides.Headers
	for name, expected := range overrides.Headers {
		if actual := metadata.ValueFromOutgoingContext(ctx, name); slices.Equal(actual, expected) {
			missing = maps.Clone(missing)
			delete(missing, name)
		} else if len(actual) > 0 {
			return nil, status.Errorf(codes.Internal, "metadata key %q conflicts with the value that the instance at %s requires; remove it from the call", name, endpoint.Address())
		}
	}
	return missing, nil
}

// pendingPicks stores a call's pool.PendingPick from one pick to the next. gRPC gives a call no identifier, so the
// key is the Done channel of its context, which is unique.
type pendingPicks struct {
	count  atomic.Int32
	mu     sync.Mutex
	byCall map[<-chan struct{}]pool.PendingPick
}

func (p *pendingPicks) put(ctx context.Context, pending pool.PendingPick) {
	if pending != (pool.PendingPick{}) {
		p.mutate(func() { p.byCall[ctx.Done()] = pending })
	}
}

func (p *pendingPicks) take(ctx context.Context) (pending pool.PendingPick) {
	if p.count.Load() > 0 {
		p.mutate(func() {
			pending = p.byCall[ctx.Done()]
			delete(p.byCall, ctx.Done())
		})
	}
	return pending
}

// removeCanceled removes the calls that ended while they were pending.
func (p *pendingPicks) removeCanceled() {
	p.mutate(func() {
		for done := range p.byCall {
			select {
			case <-done:
				delete(p.byCall, done)
			default:
			}
		}
	})
}

func (p *pendingPicks) mutate(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byCall == nil {
		p.byCall = map[<-chan struct{}]pool.PendingPick{}
	}
	f()
	p.count.Store(int32(len(p.byCall)))
}

func newDoneInfo(info *grpcbalancer.DoneInfo, streamed bool) pool.DoneInfo {
	if !info.BytesSent {
		return pool.DoneInfo{Outcome: pool.NotSent}
	}
	result := pool.DoneInfo{Outcome: pool.OutcomeOfGRPC(uint32(status.Code(info.Err))), Streamed: streamed, BytesReceived: info.BytesReceived}
	if reports := info.Trailer[loadreport.HeaderName]; len(reports) > 0 {
		report, err := loadreport.Parse(reports[len(reports)-1])
		result.Report, result.HasReport = report, err == nil
	}
	return result
}

// maxCachedMethods bounds streamedMethods in a proxy, whose clients choose the method names.
const maxCachedMethods = 4096

var (
	streamedMethods sync.Map // "/package.Service/Method" to bool
	cacheMissCount  atomic.Int64
)

// isStreamed reports whether method is a streaming RPC. gRPC does not pass that to a picker, but generated code
// registers its descriptors. Methods without a descriptor count as unary.
func isStreamed(method string) bool {
	if streamed, ok := streamedMethods.Load(method); ok {
		return streamed.(bool)
	}
	name := protoreflect.FullName(strings.ReplaceAll(strings.TrimPrefix(method, "/"), "/", "."))
	found, _ := protoregistry.GlobalFiles.FindDescriptorByName(name)
	desc, ok := found.(protoreflect.MethodDescriptor)
	streamed := ok && (desc.IsStreamingClient() || desc.IsStreamingServer())
	count := cacheMissCount.Add(1)
	if count <= maxCachedMethods {
		streamedMethods.Store(method, streamed)
	}
	return streamed
}
