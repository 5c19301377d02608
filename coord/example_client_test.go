package coord_test

import (
	"context"
	"log"
	"log/slog"
	"net"
	"sync"

	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/embedded"
)

// newExampleClient connects to a server in memory. A program would use zoo.Connect or its registry's Zoo.
func newExampleClient() (z *zoo.Client, stop func()) {
	logger := slog.New(slog.DiscardHandler)
	server, err := embedded.Open(embedded.Config{Logger: logger})
	if err != nil {
		log.Fatal(err)
	}
	lis, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(context.Background(), lis) }) // it ends at Close
	z, err = zoo.Connect(lis.Addr().String(), zoo.Config{Logger: logger})
	if err != nil {
		log.Fatal(err)
	}
	return z, func() {
		z.Close()
		server.Close()
		serving.Wait()
	}
}
