package provider

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/usherlb/usher/internal/meter"
	"github.com/usherlb/usher/loadreport"
)

// minPingInterval admits the keepalive pings of any gRPC or Dubbo client. gRPC's default
// of five minutes would close their connections during long calls.
const minPingInterval = 5 * time.Second

// ServerOptions returns the options with which to create the gRPC server: a
// chained interceptor for calls and one for streams, and a keepalive policy that permits pings.
//
// Put them before your own chained interceptors. A call then counts while it
// waits in those, and the error rate is taken from the status that they return.
func (p *Provider) ServerOptions() []grpc.ServerOption {
	p.recordsLoad.Store(true)
	return []grpc.ServerOption{
		grpc.ChainUnaryInterceptor(p.interceptUnary),
		grpc.ChainStreamInterceptor(p.interceptStream),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: minPingInterval, PermitWithoutStream: true}),
	}
}

// getTimeout returns the time until the deadline of ctx.
func getTimeout(ctx context.Context) time.Duration {
	deadline, hasDeadline := ctx.Deadline()
	if !hasDeadline {
		return meter.NoTimeout
	}
	return time.Until(deadline)
}

// shedCall marks a call as unprocessed, and returns its status.
func (p *Provider) shedCall(ctx context.Context, reason error) error {
	trailer := p.buildLoadTrailer()
	trailer.Set(loadreport.ShedHeader, p.instance.ID)
	setTrailer(ctx, trailer)
	return status.Error(codes.Unavailable, reason.Error())
}

// endCall records the result of call, and adds a load report to its trailer.
func (p *Provider) endCall(ctx context.Context, call *meter.Call, err error) {
	isReportDue := call.End(classifyResult(ctx, err))
	if !isReportDue {
		return
	}
	trailer := p.buildLoadTrailer()
	// The handler ran, so a marker that it forwarded is overridden. It may name this instance, if that called itself.
	if err != nil && len(getTrailer(ctx)[loadreport.ShedHeader]) > 0 {
		trailer.Set(loadreport.ShedHeader, "false")
	}
	if call.IsORCAReportDue() && p.orca.shouldAttachReport(ctx) {
		var buf [32]byte
		trailer[loadreport.ORCAHeader] = []string{string(p.meter.BuildORCAReport().Append(buf[:0]))}
	}
	setTrailer(ctx, trailer)
}

func (p *Provider) buildLoadTrailer() metadata.MD {
	var buf [32]byte
	return metadata.MD{loadreport.HeaderName: {string(p.meter.BuildReport().Append(buf[:0]))}}
}

// getTrailer returns a copy of the trailer that has been set for the call of ctx.
func getTrailer(ctx context.Context) metadata.MD {
	stream, ok := grpc.ServerTransportStreamFromContext(ctx).(interface{ Trailer() metadata.MD })
	if !ok {
		return nil
	}
	return stream.Trailer()
}

func setTrailer(ctx context.Context, trailer metadata.MD) {
	_ = grpc.SetTrailer(ctx, trailer) // It fails only if the call has ended.
}

func classifyResult(ctx context.Context, err error) meter.Outcome {
	switch {
	case err == nil:
		return meter.Succeeded
	case errors.Is(ctx.Err(), context.Canceled):
		return meter.Canceled // The error most likely results from the cancellation.
	case isServerError(err):
		return meter.ServerError
	default:
		return meter.ClientError
	}
}

// isServerError classifies err by the status code that gRPC sends for it, as the client does.
func isServerError(err error) bool {
	s, ok := status.FromError(err)
	if !ok {
		s = status.FromContextError(err)
	}
	return loadreport.IsServerError(uint32(s.Code()))
}

// errPanicked is the result of a handler that did not return.
var errPanicked = status.Error(codes.Internal, "the handler panicked")

func (p *Provider) interceptUnary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (resp any, err error) {
	if meter.IsInfrastructure(info.FullMethod) {
		return handler(ctx, req)
	}
	call, err := p.meter.Admit(info.FullMethod, getTimeout(ctx))
	if err != nil {
		return nil, p.shedCall(ctx, err)
	}
	err = errPanicked
	defer func() { p.endCall(ctx, &call, err) }()
	return handler(ctx, req)
}

func (p *Provider) interceptStream(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) (err error) {
	if meter.IsInfrastructure(info.FullMethod) {
		return p.serveUntilStop(srv, stream, handler)
	}
	ctx := stream.Context()
	call := p.meter.BeginStream()
	err = errPanicked
	defer func() { p.endCall(ctx, &call, err) }()
	return handler(srv, stream)
}

// serveUntilStop cancels a stream's context when the server begins to stop. A health watch never ends by itself,
// and would last for the whole drain timeout.
func (p *Provider) serveUntilStop(srv any, stream grpc.ServerStream, handler grpc.StreamHandler) error {
	lis := p.listener.Load()
	if lis == nil {
		return handler(srv, stream)
	}
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	defer context.AfterFunc(lis.openCtx, cancel)()
	err := handler(srv, streamWithContext{stream, ctx})
	if err != nil && lis.openCtx.Err() != nil {
		return errStopping
	}
	return err
}

type streamWithContext struct {
	grpc.ServerStream
	ctx context.Context
}

func (s streamWithContext) Context() context.Context { return s.ctx }
