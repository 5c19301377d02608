package provider_test

import (
	"context"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"

	"google.golang.org/grpc"

	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/provider"
)

func ExampleProvider_ServeGRPC() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	reg, err := registry.Connect(ctx, "zk1:2181,zk2:2181")
	if err != nil {
		log.Print(err)
		return
	}
	defer reg.Close()
	lis, err := net.Listen("tcp", ":50051")
	if err != nil {
		log.Print(err)
		return
	}

	p := provider.New(reg, registry.Instance{Service: "orders"}, provider.ExposeRoutes())
	srv := grpc.NewServer(p.ServerOptions()...)
	// Register your services on srv here.
	if err := p.ServeGRPC(ctx, srv, lis); err != nil {
		log.Print(err)
	}
}

func ExampleProvider_ServeHTTPServer() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	reg, err := registry.Connect(ctx, "zk1:2181,zk2:2181")
	if err != nil {
		log.Print(err)
		return
	}
	defer reg.Close()
	lis, err := net.Listen("tcp", ":8000")
	if err != nil {
		log.Print(err)
		return
	}

	p := provider.New(reg, registry.Instance{Service: "files", Routes: []string{"/files/"}})
	srv := &http.Server{Handler: http.FileServer(http.Dir("public"))}
	if err := p.ServeHTTPServer(ctx, srv, lis); err != nil {
		log.Print(err)
	}
}
