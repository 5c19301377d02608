package provider

import (
	"context"
	"net"
	"testing"

	"google.golang.org/grpc"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/usherlb/usher/internal/meter"
	"github.com/usherlb/usher/internal/testutil"
)

type idleBackend struct {
	testpb.UnimplementedTestServiceServer
}

func (idleBackend) EmptyCall(context.Context, *testpb.Empty) (*testpb.Empty, error) {
	return &testpb.Empty{}, nil
}

func dialIdle(tb testing.TB, srv *grpc.Server, lis net.Listener) *grpc.ClientConn {
	testpb.RegisterTestServiceServer(srv, idleBackend{})
	go func() { _ = srv.Serve(lis) }()
	tb.Cleanup(srv.Stop)
	conn := testutil.Must(grpc.NewClient(lis.Addr().String(), plaintext))
	tb.Cleanup(func() { conn.Close() })
	return conn
}

// With -cpu 1, the time of a call is the CPU of client and server together.
func BenchmarkNoOpCall(b *testing.B) {
	for name, opts := range map[string][]grpc.ServerOption{"plain": nil, "metered": (&Provider{meter: meter.New(meter.NoLimit)}).ServerOptions()} {
		b.Run(name, func(b *testing.B) {
			client := testpb.NewTestServiceClient(dialIdle(b, grpc.NewServer(opts...), listenOnLoopback()))
			b.ReportAllocs()
			for b.Loop() {
				testutil.Must(client.EmptyCall(b.Context(), &testpb.Empty{}))
			}
		})
	}
}

func BenchmarkProbe(b *testing.B) {
	p, lis := &Provider{meter: meter.New(meter.NoLimit)}, newListener(listenOnLoopback())
	p.listener.Store(lis)
	srv := grpc.NewServer(p.ServerOptions()...)
	p.RegisterProbes(srv)
	probes := openProbes(b, dialIdle(b, srv, lis))
	b.ReportAllocs()
	for b.Loop() {
		testutil.Must(sendProbe(probes))
	}
}
