package embedded_test

import (
	"context"
	"log"
	"net"
	"os"
	"os/signal"

	"github.com/usherlb/usher/zoo/embedded"
)

func ExampleOpen() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	srv, err := embedded.Open(embedded.Config{DataDir: "zk-data"})
	if err != nil {
		log.Panic(err)
	}
	defer srv.Close()
	lis, err := net.Listen("tcp", "127.0.0.1:2181")
	if err != nil {
		log.Panic(err)
	}
	if err := srv.Serve(ctx, lis); err != nil {
		log.Print(err)
	}
}
