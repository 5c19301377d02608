package curator_test

import (
	"context"
	"log"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/usherlb/usher/balancer/curator"
	"github.com/usherlb/usher/registry"
)

func ExampleNewClient() {
	reg, err := registry.Connect(context.Background(), "zk1:2181,zk2:2181")
	if err != nil {
		log.Print(err)
		return
	}
	defer reg.Close()

	conn, err := curator.NewClient(reg, "checkout?root=/discovery", grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Print(err)
		return
	}
	defer conn.Close()
}
