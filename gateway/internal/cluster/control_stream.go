package cluster

import (
	"net/http"
	"sync"

	"golang.org/x/net/http2"
	"google.golang.org/grpc/codes"

	"github.com/usherlb/usher/gateway/internal/grpcutil"
	"github.com/usherlb/usher/gateway/internal/stream"
	"github.com/usherlb/usher/internal/pool"
	"github.com/usherlb/usher/loadreport"
	"github.com/usherlb/usher/registry"
)

// maxControlMessageBytes bounds a health status or a load report, both of which are much smaller.
const maxControlMessageBytes = 4 << 10

var grpcRequestFields = []stream.HeaderField{{Name: "content-type", Value: "application/grpc"}, {Name: "te", Value: "trailers"}}

// Open implements pool.Subchannel. It starts a control RPC: a health watch or a probe stream.
func (s *Subchannel) Open(method string, handler pool.StreamHandler) pool.Stream {
	headers := stream.Headers{Method: "GET", Path: method, IsControlStream: true, Retryable: true}
	s.SetOrigin(&headers)
	if s.endpoint.Protocol() != registry.ProtocolGRPC {
		return &httpProbeStream{subchannel: s, headers: headers, handler: handler}
	}
	headers.Method, headers.Fields = "POST", grpcRequestFields
	control := &grpcControlStream{handler: handler}
	control.openMu.Lock()
	defer control.openMu.Unlock()
	var err error
	control.upstream, err = s.transport.Open(0, &headers, false, control)
	if err != nil {
		return nil
	}
	return control
}

// classifyControlStatus maps an unexpected HTTP status of a control
// RPC to Unavailable if it may be transient, and otherwise to Unimplemented.
func classifyControlStatus(status int) codes.Code {
	if status == http.StatusRequestTimeout || status == http.StatusTooManyRequests ||
		status >= http.StatusInternalServerError && status != http.StatusNotImplemented {
		return codes.Unavailable
	}
	return codes.Unimplemented
}

// grpcControlStream is a control RPC over gRPC. It implements pool.Stream and stream.Handler.
type grpcControlStream struct {
	handler  pool.StreamHandler
	openMu   sync.Mutex // held until upstream is set
	upstream stream.Stream
	// partialMessage is accessed by the connection's reader only.
	partialMessage []byte
}

// Send sends an empty message.
func (s *grpcControlStream) Send(isLast bool) {
	s.upstream.SendData(make([]byte, grpcutil.MessagePrefixBytes), isLast)
}

func (s *grpcControlStream) Close()                     { s.upstream.Reset(http2.ErrCodeCancel) }
func (s *grpcControlStream) OnDataSent(int)             {}
func (s *grpcControlStream) OnReset(stream.ResetReason) { s.handler.OnEnd(codes.Unavailable) }

func (s *grpcControlStream) OnHeaders(headers *stream.Headers, end bool) {
	grpcStatus := headers.Get("grpc-status")
	if grpcStatus == "" && headers.Status != http.StatusOK {
		s.finish(classifyControlStatus(headers.Status))
	} else if end || headers.Status != http.StatusOK {
		s.finish(grpcutil.ParseStatus(grpcStatus))
	}
}

func (s *grpcControlStream) OnTrailers(fields []stream.HeaderField) {
	trailers := stream.Headers{Fields: fields}
	s.finish(grpcutil.ParseStatus(trailers.Get("grpc-status")))
}

func (s *grpcControlStream) OnData(data []byte, end bool) {
	s.waitForUpstream().ReleaseWindow(len(data))
	if end { // A gRPC response must end with trailers.
		s.finish(codes.Internal)
		return
	}
	s.partialMessage = append(s.partialMessage, data...)
	unparsed := s.partialMessage
	for len(unparsed) >= grpcutil.MessagePrefixBytes {
		length := grpcutil.ParsePayloadLength(unparsed)
		if length > maxControlMessageBytes {
			s.finish(codes.Internal)
			break
		}
		payload := unparsed[grpcutil.MessagePrefixBytes:]
		if len(payload) < int(length) {
			break
		}
		s.handler.OnMessage(payload[:length])
		unparsed = payload[length:]
	}
	s.partialMessage = append(s.partialMessage[:0], unparsed...)
}

// waitForUpstream returns s.upstream. A stream.Handler method can be called before Transport.Open has returned it.
func (s *grpcControlStream) waitForUpstream() stream.Stream {
	s.openMu.Lock()
	defer s.openMu.Unlock()
	return s.upstream
}

func (s *grpcControlStream) finish(code codes.Code) {
	s.waitForUpstream().Reset(http2.ErrCodeCancel)
	s.handler.OnEnd(code)
}

// httpProbeStream probes an HTTP endpoint. Each Send is a GET request, and the load
// report is a header of its response. It implements pool.Stream and stream.Handler.
type httpProbeStream struct {
	subchannel *Subchannel
	headers    stream.Headers
	handler    pool.StreamHandler

	mu       sync.Mutex
	upstream stream.Stream // of the latest request
}

func (s *httpProbeStream) Send(bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var err error
	s.upstream, err = s.subchannel.transport.Open(0, &s.headers, true, s)
	if err != nil {
		s.subchannel.cluster.connManager.Go(func() { s.OnReset(stream.ResetReason{}) })
	}
}

func (s *httpProbeStream) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.upstream != nil {
		s.upstream.Reset(http2.ErrCodeCancel)
	}
}

func (s *httpProbeStream) OnHeaders(headers *stream.Headers, end bool) {
	if headers.IsInformational() {
		return
	}
	encoded, err := loadreport.DecodeHeader(nil, headers.Get(loadreport.HeaderName))
	if err == nil {
		_, err = loadreport.Parse(encoded)
	}
	if err == nil && end && headers.Status == http.StatusNoContent {
		s.handler.OnMessage(encoded)
		return
	}
	s.Close() // The response body is not read.
	s.handler.OnEnd(classifyControlStatus(headers.Status))
}

func (s *httpProbeStream) OnReset(stream.ResetReason)      { s.handler.OnEnd(codes.Unavailable) }
func (s *httpProbeStream) OnData([]byte, bool)             {}
func (s *httpProbeStream) OnTrailers([]stream.HeaderField) {}
func (s *httpProbeStream) OnDataSent(int)                  {}
