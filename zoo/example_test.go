package zoo_test

import (
	"context"
	"fmt"
	"log"

	"github.com/usherlb/usher/zoo"
)

func ExampleConnect() {
	c, err := zoo.Connect("zk1:2181,zk2:2181/shop", zoo.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	path, err := c.Create(context.Background(), "/workers/w-", []byte("idle"), zoo.EphemeralSequential, zoo.WithParents())
	fmt.Println(path, err)
}

// Assume that these come from Connect and from the caller.
var (
	exampleClient *zoo.Client
	exampleCtx    context.Context
)

func ExampleClient_WatchChildren() {
	for names, err := range exampleClient.WatchChildren(exampleCtx, "/workers") {
		if err != nil {
			log.Print(err) // the context ended, or the client was closed
			break
		}
		fmt.Println(names)
	}
}

func ExampleClient_Multi() {
	_, err := exampleClient.Multi(exampleCtx,
		zoo.DeleteOp("/jobs/waiting/17", zoo.AnyVersion),
		zoo.CreateOp("/jobs/done/17", nil, zoo.Persistent))
	fmt.Println(err)
}

func ExampleClient_Status() {
	for {
		status, changed := exampleClient.Status()
		fmt.Println(status.State)
		if status.State == zoo.Closed {
			return
		}
		<-changed
	}
}

func ExampleUpdateJSON() {
	type quota struct{ Used int }
	q, err := zoo.UpdateJSON(exampleCtx, exampleClient, "/quotas/mail", func(q *quota) error {
		q.Used++
		return nil
	})
	fmt.Println(q.Used, err)
}
