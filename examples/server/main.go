// Command server is a gRPC server that registers itself as the service "greeter".
// Any number of instances can run. On an interrupt, an instance deregisters without failing a call.
package main

import (
	"context"
	"flag"
	"log"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/reflection"

	"github.com/usherlb/usher/examples/greeter"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/provider"
)

var (
	zk     = flag.String("zk", "", "ZooKeeper `servers` (default $USHER_ZK, or 127.0.0.1:2181)")
	listen = flag.String("listen", "127.0.0.1:0", "`address` to listen on; port 0 takes a free one")
	delay  = flag.Duration("delay", 0, "how long each call takes")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second interrupt terminates the process immediately

	reg, err := registry.Connect(ctx, *zk)
	if err != nil {
		return err
	}
	defer reg.Close()

	lis, err := net.Listen("tcp", *listen)
	if err != nil {
		return err
	}

	// ExposeRoutes lets gateways reach the service. Leave it out to keep the service internal.
	p := provider.New(reg, registry.Instance{Service: "greeter"}, provider.ExposeRoutes())
	srv := grpc.NewServer(p.ServerOptions()...)
	greeter.RegisterGreeterServer(srv, server{})
	reflection.Register(srv)
	return p.ServeGRPC(ctx, srv, lis)
}

type server struct {
	greeter.UnimplementedGreeterServer
}

func (server) SayHello(ctx context.Context, req *greeter.SayHelloRequest) (*greeter.SayHelloResponse, error) {
	select {
	case <-time.After(*delay):
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	conn, _ := peer.FromContext(ctx)
	return &greeter.SayHelloResponse{Greeting: "Hello, " + req.GetName(), Server: conn.LocalAddr.String()}, nil
}
