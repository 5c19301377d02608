package coord_test

import (
	"context"
	"fmt"
	"log"
	"sync"

	"github.com/usherlb/usher/coord"
)

// reporter is a resource that always votes yes. A real one writes to disk in Prepare.
type reporter chan string

func (reporter) Prepare(context.Context, string, int) error { return nil }
func (r reporter) Commit(context.Context, string) error     { r <- "committed"; return nil }
func (r reporter) Abort(context.Context, string) error      { r <- "aborted"; return nil }

func ExampleTwoPhase() {
	z, stop := newExampleClient()
	defer stop()
	var participants sync.WaitGroup
	defer participants.Wait()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	orders, outcomes := coord.NewTwoPhase[int](z, "/transactions/orders"), make(reporter, 2)
	for _, name := range []string{"stock", "billing"} { // usually a process each
		participants.Go(func() {
			if err := orders.Participate(ctx, name, outcomes); ctx.Err() == nil {
				log.Panic(err)
			}
		})
	}
	if _, err := orders.Run(ctx, 42, "stock", "billing"); err != nil {
		log.Panic(err)
	}
	fmt.Println(<-outcomes, <-outcomes)
	// Output: committed committed
}
