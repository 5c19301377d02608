package coord_test

import (
	"context"
	"fmt"
	"log"

	"github.com/usherlb/usher/coord"
)

func ExampleGroup() {
	z, stop := newExampleClient()
	defer stop()
	ctx := context.Background()

	type worker struct{ Slots int }
	group := coord.NewGroup[worker](z, "/groups/encoders")
	membership, err := group.Join(ctx, "encoder-1", worker{Slots: 4})
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = membership.Leave(ctx) }()

	members, err := group.Members(ctx)
	if err != nil {
		log.Panic(err)
	}
	for _, m := range members {
		fmt.Println(m.ID, m.Value.Slots)
	}
	// Output: encoder-1 4
}
