package demo

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/usherlb/usher/examples/greeter"
	"github.com/usherlb/usher/internal/cli/healthcheck"
)

const (
	clientCount = 48
	// retryDelay keeps a client from busy-looping while its calls fail.
	retryDelay = 100 * time.Millisecond
)

// loadGenerator runs clientCount closed-loop clients.
type loadGenerator struct {
	gateway      string
	failureCount atomic.Int64
}

func (t *loadGenerator) run(ctx context.Context) error {
	conn, err := healthcheck.DialGRPC(t.gateway)
	if err != nil {
		return err
	}
	defer conn.Close()
	client := greeter.NewGreeterClient(conn)
	var clients sync.WaitGroup
	for range clientCount {
		clients.Go(func() {
			for ctx.Err() == nil {
				if _, err := client.SayHello(ctx, &greeter.SayHelloRequest{Name: "demo"}); err != nil {
					t.failureCount.Add(1)
					time.Sleep(retryDelay)
				}
			}
		})
	}
	clients.Wait()
	return nil
}
