package coord_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/usherlb/usher/coord"
)

func ExampleMutex() {
	z, stop := newExampleClient()
	defer stop()
	ctx := context.Background()

	m := coord.NewMutex(z, "/locks/billing")
	lockHandle, err := m.Lock(ctx)
	if err != nil {
		log.Panic(err)
	}
	// Work under hold.Context(), and send hold.Token() with each write.
	_, err = m.TryLock(ctx)
	fmt.Println("locked:", errors.Is(err, coord.ErrLocked))

	if err := lockHandle.Unlock(ctx); err != nil {
		log.Panic(err)
	}
	fmt.Println(lockHandle.Context().Err())
	// Output:
	// locked: true
	// context canceled
}

func ExampleRWMutex() {
	z, stop := newExampleClient()
	defer stop()
	ctx := context.Background()

	rw := coord.NewRWMutex(z, "/locks/catalog")
	for range 2 {
		reader, err := rw.RLock(ctx)
		if err != nil {
			log.Panic(err)
		}
		defer func() { _ = reader.Unlock(ctx) }()
		fmt.Println("reading")
	}
	_, err := rw.TryLock(ctx)
	fmt.Println(err)
	// Output:
	// reading
	// reading
	// coord: the lock is taken
}

func ExampleElection() {
	z, stop := newExampleClient()
	defer stop()
	ctx := context.Background()

	e := coord.NewElection(z, "/elections/compactor")
	term, err := e.Campaign(ctx, "host-1")
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = term.Resign(ctx) }()

	leader, err := e.Leader(ctx)
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(leader)
	// Output: host-1
}

func ExampleElection_RunIfFirst() {
	z, stop := newExampleClient()
	defer stop()

	e := coord.NewElection(z, "/elections/migration")
	isLeader, err := e.RunIfFirst(context.Background(), "host-1", func(context.Context, int64) error {
		fmt.Println("migrating")
		return nil
	})
	fmt.Println(isLeader, err)
	// Output:
	// migrating
	// true <nil>
}
