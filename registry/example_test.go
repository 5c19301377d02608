package registry_test

import (
	"context"
	"fmt"
	"log"

	"github.com/usherlb/usher/registry"
)

func ExampleClient_Register() {
	ctx := context.Background()
	reg, err := registry.Connect(ctx, "127.0.0.1:2181")
	if err != nil {
		log.Fatal(err)
	}
	defer reg.Close() // leaves, then removes the instance

	orders, err := reg.Register(registry.Instance{Service: "orders", Address: "127.0.0.1:50051"})
	if err == nil {
		err = orders.Wait(ctx)
	}
	if err != nil {
		log.Print(err)
	}
}

func ExampleClient_Watch() {
	ctx := context.Background()
	reg, err := registry.Connect(ctx, "127.0.0.1:2181")
	if err != nil {
		log.Fatal(err)
	}
	defer reg.Close()

	watcher, err := reg.Watch("orders")
	for view := (*registry.View)(nil); err == nil; {
		view, err = watcher.Next(ctx, view)
		if err == nil {
			fmt.Println(len(view.Instances), "instances")
		}
	}
	log.Print(err)
}

func ExampleClient_WatchAll() {
	ctx := context.Background()
	reg, err := registry.Connect(ctx, "127.0.0.1:2181")
	if err != nil {
		log.Fatal(err)
	}
	defer reg.Close()

	watcher, err := reg.WatchAll()
	for catalog := (*registry.Catalog)(nil); err == nil; {
		catalog, err = watcher.Next(ctx, catalog)
		if err == nil {
			fmt.Println(len(catalog.Services), "services")
		}
	}
	log.Print(err)
}

func ExampleClient_UpdateSettings() {
	ctx := context.Background()
	reg, err := registry.Connect(ctx, "127.0.0.1:2181")
	if err != nil {
		log.Fatal(err)
	}
	defer reg.Close()

	_, err = reg.UpdateSettings(ctx, "orders", func(s *registry.Settings) error {
		s.Drain("127.0.0.1:50051")
		s.Split = []registry.SplitTarget{{Match: map[string]string{"version": "v2"}, Percent: 10}}
		return nil
	})
	if err != nil {
		log.Print(err)
	}
}
