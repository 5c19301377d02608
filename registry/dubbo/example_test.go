package dubbo_test

import (
	"context"
	"fmt"
	"log"

	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/dubbo"
)

func ExampleLayout() {
	ctx := context.Background()
	reg, err := registry.Connect(ctx, "")
	if err != nil {
		log.Print(err)
		return
	}
	defer reg.Close()
	w, err := reg.Watch("com.example.Greeter", registry.From(dubbo.Layout{}))
	if err != nil {
		log.Print(err)
		return
	}
	view, err := w.Next(ctx, nil)
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(len(view.Instances), "providers; problems:", view.Problems)
}

func ExampleMatch() {
	inst := &registry.Instance{Metadata: map[string]string{"group": "blue", "version": "1.0.0"}}
	fmt.Println(dubbo.Match("blue,green", "*")(inst), dubbo.Match("blue", "")(inst))
	// Output: true false
}

func ExampleRegisterConsumer() {
	reg, err := registry.Connect(context.Background(), "")
	if err != nil {
		log.Print(err)
		return
	}
	defer reg.Close()
	consumer, err := dubbo.RegisterConsumer(reg, dubbo.Layout{Application: "storefront"}, "com.example.Greeter")
	if err != nil {
		log.Print(err)
		return
	}
	defer consumer.Close()
}
