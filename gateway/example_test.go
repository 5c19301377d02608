package gateway_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"time"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/registry"
)

// This program serves the registered routes and two configured routes until it is interrupted.
func Example() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	reg, err := registry.Connect(ctx, "zk1:2181,zk2:2181")
	if err != nil {
		log.Print(err)
		return
	}
	defer reg.Close()

	gw, err := gateway.New(reg, gateway.Config{
		Routes: []gateway.Route{
			{Prefix: "/shop.Orders/", Service: "orders", Timeout: 5 * time.Second},
			{Host: "www.example.com", Prefix: "/blog/", Service: "blog", StripPrefix: true},
		},
		Services: map[string]gateway.Service{
			"blog": {Protocol: registry.ProtocolHTTP, Backends: []string{"127.0.0.1:3000"}},
		},
	})
	if err != nil {
		log.Print(err)
		return
	}
	lis, err := net.Listen("tcp", ":8080")
	if err != nil {
		log.Print(err)
		return
	}
	if err := gw.Serve(ctx, lis); err != nil { // It returns once running requests have finished.
		log.Print(err)
	}
}

func ExampleConfig_Validate() {
	cfg := gateway.Config{Routes: []gateway.Route{{Service: "orders", Timeout: -time.Second}}}
	fmt.Println(cfg.Validate())
	// Output: routes.0.timeout: must not be negative
}
