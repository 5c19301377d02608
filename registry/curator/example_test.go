package curator_test

import (
	"context"
	"fmt"
	"log"

	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/curator"
)

func ExampleLayout() {
	ctx := context.Background()
	reg, err := registry.Connect(ctx, "")
	if err != nil {
		log.Print(err)
		return
	}
	defer reg.Close()

	// Spring Cloud's clients find this instance until reg is closed.
	inst := registry.Instance{Service: "checkout", Address: "127.0.0.1:8080", Protocol: registry.ProtocolHTTP}
	if _, err := reg.Register(inst, registry.AlsoIn(curator.Layout{Spring: true})); err != nil {
		log.Print(err)
		return
	}

	watcher, err := reg.Watch("inventory", registry.From(curator.Layout{Root: "/discovery"}))
	if err != nil {
		log.Print(err)
		return
	}
	if view, err := watcher.Next(ctx, nil); err == nil {
		fmt.Println(len(view.Instances), "instances")
	}
}
