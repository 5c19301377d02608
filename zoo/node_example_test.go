package zoo_test

import (
	"context"
	"fmt"
	"log"

	"github.com/usherlb/usher/zoo"
)

func ExampleClient_KeepNode() {
	client, err := zoo.Connect("127.0.0.1:2181", zoo.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	node := client.KeepNode("/workers", []byte("ready"))
	if err := node.Wait(context.Background()); err != nil {
		log.Print(err)
	}
}

func ExampleCacheSet_Watch() {
	client, err := zoo.Connect("127.0.0.1:2181", zoo.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	cache := zoo.NewCacheSet(client).Watch("/workers", func(update zoo.CacheUpdate) {
		fmt.Println(len(update.Changed), "joined or changed;", len(update.Removed), "left")
	})
	defer cache.Close()
}
