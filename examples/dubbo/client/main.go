// Command client calls a Dubbo provider of the interface greeter.Greeter. It
// finds ZooKeeper at $USHER_ZK, or else at 127.0.0.1:2181.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	_ "github.com/usherlb/usher/balancer/dubbo" // registers dubbo:///
	"github.com/usherlb/usher/examples/greeter"
)

var (
	target = flag.String("target", "dubbo:///greeter.Greeter?version=1.0.0", "interface, group and version to call")
	tag    = flag.String("tag", "", "prefer the providers that have this tag")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	conn, err := grpc.NewClient(*target, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()

	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	if *tag != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "dubbo.tag", *tag)
	}
	resp, err := greeter.NewGreeterClient(conn).SayHello(ctx, &greeter.SayHelloRequest{Name: "Dubbo"})
	if err != nil {
		return err
	}
	fmt.Printf("%s (from %s)\n", resp.GetGreeting(), resp.GetServer())
	return nil
}
