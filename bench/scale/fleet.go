//go:build linux

package main

import (
	"context"
	"fmt"
	"net"
	"path"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
)

const methodName = "Call"

var plaintext = grpc.WithTransportCredentials(insecure.NewCredentials())

func invoke(ctx context.Context, conn *grpc.ClientConn, service string) error {
	return conn.Invoke(ctx, "/"+service+"/"+methodName, new(emptypb.Empty), new(emptypb.Empty))
}

// fleet is many addresses at which one gRPC server handles calls to any service.
type fleet struct {
	addresses []string
	accepted  []atomic.Int64 // connections so far, by address
}

func (s *fixture) startFleet(size int) (*fleet, error) {
	f := &fleet{accepted: make([]atomic.Int64, size)}
	srv := grpc.NewServer(grpc.UnknownServiceHandler(handleAnyService))
	var serving sync.WaitGroup
	s.onClose(func() {
		srv.Stop()
		serving.Wait()
	})
	for i := range size {
		// Spread the listeners over loopback addresses, so that they do not exhaust the ports of 127.0.0.1.
		lis, err := net.Listen("tcp", fmt.Sprintf("127.0.1.%d:0", 1+i%250))
		if err != nil {
			return nil, err
		}
		f.addresses = append(f.addresses, lis.Addr().String())
		serving.Go(func() { _ = srv.Serve(countingListener{lis, &f.accepted[i]}) }) // A failure makes the calls fail.
	}
	return f, nil
}

func handleAnyService(_ any, stream grpc.ServerStream) error {
	if method, _ := grpc.MethodFromServerStream(stream); path.Base(method) != methodName {
		return status.Error(codes.Unimplemented, method)
	}
	message := new(emptypb.Empty)
	if err := stream.RecvMsg(message); err != nil {
		return err
	}
	return stream.SendMsg(message)
}

type countingListener struct {
	net.Listener
	accepted *atomic.Int64
}

func (l countingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		l.accepted.Add(1)
	}
	return conn, err
}

// takeAcceptedCounts returns and resets the connection counts of the addresses before splitIndex and of the rest.
func (f *fleet) takeAcceptedCounts(splitIndex int) (before, rest float64) {
	for i := range f.accepted {
		n := float64(f.accepted[i].Swap(0))
		if i < splitIndex {
			before += n
		} else {
			rest += n
		}
	}
	return before, rest
}
