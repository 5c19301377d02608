package balancer_test

import (
	"context"
	"log"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/usherlb/usher/balancer"
	"github.com/usherlb/usher/registry"
)

func ExampleNewClient() {
	ctx := context.Background()
	reg, err := registry.Connect(ctx, "zk1:2181,zk2:2181")
	if err != nil {
		log.Print(err)
		return
	}
	defer reg.Close()

	conn, err := balancer.NewClient(reg, "orders", grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Print(err)
		return
	}
	defer conn.Close()
	log.Println(healthpb.NewHealthClient(conn).Check(ctx, &healthpb.HealthCheckRequest{}))
}

// Importing the package is enough to dial a zk target.
func Example_target() {
	conn, err := grpc.NewClient("zk://zk1:2181,zk2:2181/orders", grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Print(err)
		return
	}
	defer conn.Close()
}

// Timeouts and retries come from a service config, as usual.
func Example_serviceConfig() {
	conn, err := grpc.NewClient("zk:///orders",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultServiceConfig(`{"methodConfig": [{"name": [{}], "timeout": "2s"}]}`))
	if err != nil {
		log.Print(err)
		return
	}
	defer conn.Close()
}
