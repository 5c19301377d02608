package coord_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/usherlb/usher/coord"
)

func ExampleWatchConfig() {
	z, stop := newExampleClient()
	defer stop()
	ctx := context.Background()

	type settings struct {
		Timeout time.Duration
		Retries int `config:"max-retries"`
	}
	config := coord.NewConfig(z, "/config/shop")
	live, err := coord.WatchConfig(ctx, config, settings{Timeout: time.Second})
	if err != nil {
		log.Panic(err)
	}
	defer live.Close()
	fmt.Println(*live.Load())

	changed := live.Changed()
	if err := config.Set(ctx, map[string]string{"timeout": "250ms", "max-retries": "3"}); err != nil {
		log.Panic(err)
	}
	<-changed
	fmt.Println(*live.Load())
	// Output:
	// {1s 0}
	// {250ms 3}
}
