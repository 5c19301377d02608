// Package metrics exposes Usher's counters to Prometheus. It registers nothing itself: add its collectors to your
// registry. No other public package of Usher links Prometheus. docs/observability.md lists the metrics.
//
// Label values come from the service registry or from fixed lists, never from a request, so clients cannot
// increase the number of series.
package metrics

import "github.com/prometheus/client_golang/prometheus"

// collector is a prometheus.Collector of the metrics that share a prefix.
type collector struct {
	prefix  string
	descs   []*prometheus.Desc
	collect func(out scrape)
}

// defineMetric adds the metric prefix+name, and returns its descriptor.
func (c *collector) defineMetric(name, help string, labels ...string) *prometheus.Desc {
	desc := prometheus.NewDesc(c.prefix+name, help, labels, nil)
	c.descs = append(c.descs, desc)
	return desc
}

func (c *collector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range c.descs {
		descs <- desc
	}
}

func (c *collector) Collect(metrics chan<- prometheus.Metric) { c.collect(metrics) }
