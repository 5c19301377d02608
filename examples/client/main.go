// Command client calls the service "greeter" and prints the number of responses
// from each server. It exits with status 1 if a call failed.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/usherlb/usher/balancer"
	"github.com/usherlb/usher/examples/greeter"
	"github.com/usherlb/usher/registry"
)

const callTimeout = 5 * time.Second

var (
	zk          = flag.String("zk", "", "ZooKeeper `servers` (default $USHER_ZK, or 127.0.0.1:2181)")
	gateway     = flag.String("gateway", "", "call through the gateway at this `address`, instead of balancing here")
	calls       = flag.Int("calls", 1000, "how many calls to make")
	concurrency = flag.Int("concurrency", 8, "how many calls to have in flight")
)

func main() {
	flag.Parse()
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	if *calls < 1 || *concurrency < 1 {
		return errors.New("-calls and -concurrency must be at least 1")
	}
	plaintext := grpc.WithTransportCredentials(insecure.NewCredentials())

	// A client of the gateway needs no Usher package.
	if *gateway != "" {
		conn, err := grpc.NewClient(*gateway, plaintext)
		if err != nil {
			return err
		}
		defer conn.Close()
		return greet(ctx, greeter.NewGreeterClient(conn))
	}

	reg, err := registry.Connect(ctx, *zk)
	if err != nil {
		return err
	}
	defer reg.Close()
	conn, err := balancer.NewClient(reg, "greeter", plaintext)
	if err != nil {
		return err
	}
	defer conn.Close()
	return greet(ctx, greeter.NewGreeterClient(conn))
}

// greet makes the calls, prints the response count of each server and returns the first error.
func greet(ctx context.Context, client greeter.GreeterClient) error {
	var (
		mu             sync.Mutex
		responseCounts = map[string]int{}
		failureCount   int
	)
	call := func() error {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		resp, err := client.SayHello(ctx, &greeter.SayHelloRequest{Name: "world"})
		mu.Lock()
		defer mu.Unlock()
		if err != nil {
			failureCount++
			return err
		}
		responseCounts[resp.GetServer()]++
		return nil
	}

	// The first call runs alone, so that a wrong address causes one timeout instead of one per call.
	err := call()
	if err == nil {
		var group errgroup.Group
		group.SetLimit(*concurrency)
		for range *calls - 1 {
			group.Go(call)
		}
		err = group.Wait()
	}

	for _, server := range slices.Sorted(maps.Keys(responseCounts)) {
		fmt.Printf("%-21s %6d\n", server, responseCounts[server])
	}
	fmt.Printf("%-21s %6d\n", "failed", failureCount)
	return err
}
