package metrics_test

import (
	"context"
	"log"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/usherlb/usher/balancer"
	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/metrics"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/provider"
)

func ExampleNewGatewayCollector() {
	reg, err := registry.Connect(context.Background(), "127.0.0.1:2181")
	if err != nil {
		log.Print(err)
		return
	}
	defer reg.Close()
	gw, err := gateway.New(reg, gateway.Config{})
	if err != nil {
		log.Print(err)
		return
	}

	gatherer := prometheus.NewRegistry()
	gatherer.MustRegister(metrics.NewGatewayCollector(gw.Stats))
	http.Handle("/metrics", promhttp.HandlerFor(gatherer, promhttp.HandlerOpts{}))
}

// A server that also calls other services has use for all three collectors.
func Example_libraries() {
	reg, err := registry.Connect(context.Background(), "127.0.0.1:2181")
	if err != nil {
		log.Print(err)
		return
	}
	defer reg.Close()
	p := provider.New(reg, registry.Instance{Service: "orders"})

	gatherer := prometheus.NewRegistry()
	gatherer.MustRegister(
		metrics.NewZooCollector(reg.Zoo().Stats),
		metrics.NewProviderCollector(p.Stats),
		metrics.NewBalancerCollector(balancer.Stats),
	)
	http.Handle("/metrics", promhttp.HandlerFor(gatherer, promhttp.HandlerOpts{}))
}
