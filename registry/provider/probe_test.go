package provider

import (
	"errors"
	"io"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/loadreport"
	"github.com/usherlb/usher/zoo/zootest"
)

func openProbes(t testing.TB, conn *grpc.ClientConn) grpc.ClientStream {
	return testutil.Must(conn.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, loadreport.ProbeMethod))
}

func sendProbe(stream grpc.ClientStream) (loadreport.Report, error) {
	var message emptypb.Empty
	_ = stream.SendMsg(&message) // RecvMsg has the error
	if err := stream.RecvMsg(&message); err != nil {
		return loadreport.Report{}, err
	}
	return loadreport.Parse([]byte(message.ProtoReflect().GetUnknown()))
}

func TestProbesReportTheLoadAndAddNone(t *testing.T) {
	t.Parallel()
	s := startServer(t, newProvider(connectRegistry(t, zootest.Start(t))), listenOnLoopback())
	defer close(s.release)
	probes := openProbes(t, s.conn)
	for range 3 {
		if actual := testutil.Must(sendProbe(probes)); actual != (loadreport.Report{}) {
			t.Errorf("an unused server reports %+v", actual)
		}
	}
	s.startBlockingCall(t.Context())
	s.waitForLoad(t, 1)
	s.call(t, codes.OK)
	s.call(t, codes.Internal)
	if actual := testutil.Must(sendProbe(probes)); actual.InFlight != 1 || actual.Latency < 2*250*time.Microsecond || actual.ErrorRate != 0.031 {
		t.Errorf("report = %+v", actual)
	}
	_ = probes.CloseSend()
	if err := probes.RecvMsg(new(rawMessage)); !errors.Is(err, io.EOF) {
		t.Errorf("the stream ended with %v", err)
	}
}

func TestAnInterceptorCanRefuseProbes(t *testing.T) {
	t.Parallel()
	refuse := func(any, grpc.ServerStream, *grpc.StreamServerInfo, grpc.StreamHandler) error {
		return status.Error(codes.Internal, "no")
	}
	for _, option := range []grpc.ServerOption{grpc.StreamInterceptor(refuse), grpc.ChainStreamInterceptor(refuse)} {
		s := startServer(t, newProvider(connectRegistry(t, zootest.Start(t))), listenOnLoopback(), option)
		if _, err := sendProbe(openProbes(t, s.conn)); status.Convert(err).Message() != "no" {
			t.Errorf("the probe ended with %v", err)
		}
		if actual := s.call(t, codes.OK); actual.ErrorRate != 0 {
			t.Errorf("report = %+v", actual)
		}
	}
}

// assertingCodec panics on a message that is not a T, as hand-written codecs do.
type assertingCodec[T any] struct {
	marshal   func(T) ([]byte, error)
	unmarshal func(T, []byte) error
}

func (c assertingCodec[T]) Marshal(v any) ([]byte, error)   { return c.marshal(v.(T)) }
func (c assertingCodec[T]) Unmarshal(b []byte, v any) error { return c.unmarshal(v.(T), b) }
func (assertingCodec[T]) Name() string                      { return "proto" }

func TestProbesUnderAForcedCodec(t *testing.T) {
	t.Parallel()
	type gogo interface {
		Marshal() ([]byte, error)
		Unmarshal([]byte) error
	}
	type vt interface {
		MarshalVT() ([]byte, error)
		UnmarshalVT([]byte) error
	}
	for name, c := range map[string]struct {
		option   grpc.ServerOption
		expected codes.Code
	}{
		"gogo":       {grpc.ForceServerCodec(assertingCodec[gogo]{gogo.Marshal, gogo.Unmarshal}), codes.OK},
		"vtprotobuf": {grpc.ForceServerCodec(assertingCodec[vt]{vt.MarshalVT, vt.UnmarshalVT}), codes.OK},
		"foreign":    {grpc.ForceServerCodec(assertingCodec[*string]{}), codes.Unimplemented},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startServer(t, newProvider(connectRegistry(t, zootest.Start(t))), listenOnLoopback(), c.option)
			for range 7 {
				s.meter.BeginStream()
			}
			if actual, err := sendProbe(openProbes(t, s.conn)); status.Code(err) != c.expected || err == nil && actual.InFlight != 7 {
				t.Errorf("probe = %+v, %v", actual, err)
			}
		})
	}
}

func TestReflectionDescribesTheProbeService(t *testing.T) {
	t.Parallel()
	s := startServer(t, newProvider(connectRegistry(t, zootest.Start(t))), listenOnLoopback())
	stream := testutil.Must(reflectionpb.NewServerReflectionClient(s.conn).ServerReflectionInfo(t.Context()))
	_ = stream.Send(&reflectionpb.ServerReflectionRequest{
		MessageRequest: &reflectionpb.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: probeService + ".Probe"},
	})
	if actual := testutil.Must(stream.Recv()); actual.GetFileDescriptorResponse() == nil {
		t.Errorf("reflection answered %v", actual)
	}
}

func TestAServerThatAlreadyServesCanHaveProbes(t *testing.T) {
	t.Parallel()
	p, first, second := newProvider(connectRegistry(t, zootest.Start(t))), listenOnLoopback(), listenOnLoopback()
	srv := grpc.NewServer(p.ServerOptions()...)
	p.RegisterProbes(srv)
	served := make(chan error, 2)
	go func() { served <- srv.Serve(first) }()
	conn := testutil.Must(grpc.NewClient(first.Addr().String(), plaintext))
	defer conn.Close()
	if _, err := sendProbe(openProbes(t, conn)); status.Code(err) != codes.Unavailable {
		t.Errorf("a probe before ServeGRPC ended with %v", err)
	}
	go func() { served <- p.ServeGRPC(t.Context(), srv, second) }()
	waitForView(t, p.reg, hasInstanceCount(1))
	testutil.Must(sendProbe(openProbes(t, conn)))
	srv.GracefulStop()
	if err := errors.Join(<-served, <-served); err != nil {
		t.Error(err)
	}
}
