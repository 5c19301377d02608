package coord_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"

	"github.com/usherlb/usher/coord"
)

func ExampleQueue() {
	z, stop := newExampleClient()
	defer stop()
	ctx := context.Background()

	q := coord.NewQueue[string](z, "/queues/mail", 1000)
	for _, subject := range []string{"welcome", "invoice"} {
		if err := q.Put(ctx, subject); err != nil {
			log.Panic(err)
		}
	}
	for range 2 {
		item, err := q.Take(ctx)
		if err != nil {
			log.Panic(err)
		}
		fmt.Println("sending", item.Value)
		if err := item.Ack(ctx); err != nil {
			log.Panic(err)
		}
	}
	// Output:
	// sending welcome
	// sending invoice
}

func ExampleQueue_Consume() {
	z, stop := newExampleClient()
	defer stop()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	q := coord.NewQueue[string](z, "/queues/reports", 1000)
	if err := q.Put(ctx, "sales"); err != nil {
		log.Panic(err)
	}
	err := q.Consume(ctx, func(report string, err error) error {
		if err != nil {
			return err // the item does not decode; nil would discard it
		}
		fmt.Println("printing", report)
		cancel()
		return nil
	})
	fmt.Println("stopped:", errors.Is(err, context.Canceled))
	// Output:
	// printing sales
	// stopped: true
}

func ExampleIDs() {
	z, stop := newExampleClient()
	defer stop()

	ids := coord.NewIDs(z, "/ids/orders", 0)
	var last int64
	for range 2 {
		id, err := ids.Next(context.Background())
		if err != nil {
			log.Panic(err)
		}
		fmt.Println("higher:", id > last)
		last = id
	}
	// Output:
	// higher: true
	// higher: true
}

func ExampleBarrier() {
	z, stop := newExampleClient()
	defer stop()
	ctx := context.Background()

	b := coord.NewBarrier(z, "/barriers/migration")
	if err := b.Raise(ctx); err != nil {
		log.Panic(err)
	}
	var server sync.WaitGroup
	defer server.Wait()
	server.Go(func() {
		if err := b.Wait(ctx); err != nil {
			log.Panic(err)
		}
		fmt.Println("serving")
	})
	fmt.Println("migrated")
	if err := b.Lower(ctx); err != nil {
		log.Panic(err)
	}
	// Output:
	// migrated
	// serving
}

func ExampleDoubleBarrier() {
	z, stop := newExampleClient()
	defer stop()
	ctx := context.Background()

	b := coord.NewDoubleBarrier(z, "/barriers/step", 2)
	var members sync.WaitGroup
	defer members.Wait()
	for range 2 {
		members.Go(func() {
			round, err := b.Enter(ctx)
			if err != nil {
				log.Panic(err)
			}
			fmt.Println("working")
			if err := round.Leave(ctx); err != nil {
				log.Panic(err)
			}
			fmt.Println("done")
		})
	}
	// Output:
	// working
	// working
	// done
	// done
}
