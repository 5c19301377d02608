// Command server is a gRPC server that Dubbo consumers see as a Triple provider
// of the interface greeter.Greeter.
package main

import (
	"context"
	"flag"
	"log"
	"net"
	"os"
	"os/signal"
	"syscall"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"

	"github.com/usherlb/usher/examples/greeter"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/dubbo"
	"github.com/usherlb/usher/registry/provider"
)

var (
	zk      = flag.String("zk", "", "ZooKeeper `servers` (default $USHER_ZK, or 127.0.0.1:2181)")
	listen  = flag.String("listen", ":0", "`address` to listen on; port 0 takes a free one. Java consumers cannot call a loopback address")
	group   = flag.String("group", "", "Dubbo group")
	version = flag.String("version", "1.0.0", "Dubbo version")
	tag     = flag.String("tag", "", "take only the calls that carry this tag")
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

	reg, err := registry.Connect(ctx, *zk)
	if err != nil {
		return err
	}
	defer reg.Close()

	lis, err := net.Listen("tcp", *listen)
	if err != nil {
		return err
	}
	layout := dubbo.Layout{Application: "greeter-go", Group: *group, Version: *version, Tag: *tag}
	p := provider.New(reg, registry.Instance{Service: "greeter"}, provider.AlsoIn(layout))
	srv := grpc.NewServer(p.ServerOptions()...)
	greeter.RegisterGreeterServer(srv, server{})
	return p.ServeGRPC(ctx, srv, lis)
}

type server struct {
	greeter.UnimplementedGreeterServer
}

func (server) SayHello(ctx context.Context, req *greeter.SayHelloRequest) (*greeter.SayHelloResponse, error) {
	conn, _ := peer.FromContext(ctx)
	return &greeter.SayHelloResponse{Greeting: "Hello, " + req.GetName(), Server: conn.LocalAddr.String()}, nil
}
