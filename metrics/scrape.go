package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/usherlb/usher/stats"
)

// scrape receives the series of one collection. A series that Prometheus rejects, for example for a label that is
// not UTF-8, becomes an error and not a panic.
type scrape chan<- prometheus.Metric

func (s scrape) sendGauge(desc *prometheus.Desc, value float64, labels ...string) {
	s.send(prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, labels...))
}

func (s scrape) sendBool(desc *prometheus.Desc, set bool, labels ...string) {
	value := 0.0
	if set {
		value = 1
	}
	s.sendGauge(desc, value, labels...)
}

func (s scrape) sendCounter(desc *prometheus.Desc, value uint64, labels ...string) {
	s.send(prometheus.NewConstMetric(desc, prometheus.CounterValue, float64(value), labels...))
}

// sendHistogram sends h with the cumulative buckets that Prometheus expects.
func (s scrape) sendHistogram(desc *prometheus.Desc, h stats.Histogram, labels ...string) {
	buckets := make(map[float64]uint64, len(h.Bounds))
	var total uint64
	for i, count := range h.Counts {
		total += count
		if i < len(h.Bounds) {
			buckets[h.Bounds[i].Seconds()] = total
		}
	}
	s.send(prometheus.NewConstHistogram(desc, total, h.Sum.Seconds(), buckets, labels...))
}

func (s scrape) send(metric prometheus.Metric, err error) {
	if err != nil {
		metric = prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(err), err)
	}
	s <- metric
}
