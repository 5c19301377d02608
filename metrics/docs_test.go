package metrics_test

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
)

var (
	// metricRow matches a table row's name, type and labels. A name that starts
	// with "usher_*_" stands for both the gateway's and the plugin's.
	metricRow = regexp.MustCompile("(?m)^\\| `(usher_[a-z_*]+)` \\| (\\w+) \\|([^|]*)\\|")
	word      = regexp.MustCompile(`\w+`)
)

func formatSignature(name, kind string, labels []string) string {
	slices.Sort(labels)
	return name + " " + strings.ToLower(kind) + " " + strings.Join(labels, ",")
}

func TestDocsListEveryMetric(t *testing.T) {
	page, err := os.ReadFile("../docs/observability.md")
	if err != nil {
		t.Fatal(err)
	}
	listed := map[string]bool{}
	for _, row := range metricRow.FindAllStringSubmatch(string(page), -1) {
		for _, owner := range []string{"gateway", "balancer"} {
			listed[formatSignature(strings.Replace(row[1], "*", owner, 1), row[2], word.FindAllString(row[3], -1))] = true
		}
	}

	gatherer := prometheus.NewPedanticRegistry()
	descs := make(chan *prometheus.Desc, 1000)
	for _, c := range []prometheus.Collector{newCollector(busyStats), balancerCollector, providerCollector, zooCollector} {
		gatherer.MustRegister(c)
		c.Describe(descs)
	}
	families, err := gatherer.Gather()
	if err != nil || len(families) != len(descs) {
		t.Fatalf("gathered %d of %d metrics: %v", len(families), len(descs), err)
	}
	for _, family := range families {
		var labels []string
		for _, label := range family.Metric[0].Label {
			labels = append(labels, label.GetName())
		}
		metric := formatSignature(family.GetName(), family.GetType().String(), labels)
		if !listed[metric] {
			t.Errorf("docs/observability.md lacks %s", metric)
		}
		delete(listed, metric)
	}
	for metric := range listed {
		t.Errorf("no collector has %s", metric)
	}
	if problems, err := testutil.GatherAndLint(gatherer); err != nil || len(problems) > 0 {
		t.Errorf("against Prometheus's conventions: %v, %v", problems, err)
	}
}
