package admin

import (
	"context"
	"math"
	"net/http"
	"sync"
	"time"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/stats"
)

const (
	sampleInterval = time.Second
	// maxInstanceSampledServices bounds the services whose instances are sampled per tick, in round-robin order.
	maxInstanceSampledServices = 200
	// maxHistoryServices bounds the services in one History.
	maxHistoryServices = 100
)

// history samples the gateway's counters, whether or not a client is watching.
type history struct {
	gateway *gateway.Gateway

	mu        sync.Mutex
	tick      int // the number of samples after the baseline
	sampledAt time.Time
	total     timeSeries
	unrouted  timeSeries
	services  map[string]*serviceHistory
	// nextIndex is the service at which the next tick starts to sample instances.
	nextIndex int
}

type serviceHistory struct {
	timeSeries
	instances map[string]*timeSeries // by address
	// inFlight, instancesTick and instancesTime belong to the last sample of the instances.
	inFlight      int
	instancesTick int
	instancesTime time.Time
}

// run samples until ctx ends.
func (h *history) run(ctx context.Context) {
	ticker := time.NewTicker(sampleInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			h.takeSample()
		}
	}
}

// newHistory takes the baseline sample, so that earlier requests are not attributed to the first interval.
func newHistory(gw *gateway.Gateway) *history {
	h := &history{gateway: gw, tick: -1}
	h.takeSample()
	return h
}

func (h *history) takeSample() {
	totals := h.gateway.Totals()
	endpoints := h.readEndpointStats(totals.Services)
	now := time.Now()

	h.mu.Lock()
	defer h.mu.Unlock()
	h.tick++
	elapsed := now.Sub(h.sampledAt)
	total := point{p50Ms: toFloatMs(totals.LatencyP50), p99Ms: toFloatMs(totals.LatencyP99), inFlight: float32(totals.InFlight)}
	services := make(map[string]*serviceHistory, len(totals.Services))
	for _, s := range totals.Services {
		service := h.services[s.Name]
		if service == nil {
			service = &serviceHistory{instancesTick: h.tick - 1, instancesTime: h.sampledAt}
			service.lastTick = h.tick - 1
		}
		services[s.Name] = service
		if stats, isSampled := endpoints[s.Name]; isSampled {
			service.recordInstances(h.tick, now, stats)
		}
		p := service.record(h.tick, elapsed, sample{s.Requests, s.Errors, s.LatencyP50, s.LatencyP99, service.inFlight})
		total.requestRate += p.requestRate
		total.errorRate += p.errorRate
	}
	h.total.store(h.tick, total)
	h.unrouted.record(h.tick, elapsed, sample{requests: totals.Unrouted})
	h.services, h.sampledAt = services, now
}

// readEndpointStats returns the endpoint counters of up to maxInstanceSampledServices services, from nextIndex on.
func (h *history) readEndpointStats(services []gateway.ServiceTotals) map[string][]stats.Endpoint {
	count := min(len(services), maxInstanceSampledServices)
	endpoints := make(map[string][]stats.Endpoint, count)
	for range count {
		h.nextIndex %= len(services)
		name := services[h.nextIndex].Name
		endpoints[name] = h.gateway.EndpointStats(name)
		h.nextIndex++
	}
	return endpoints
}

func (s *serviceHistory) recordInstances(tick int, now time.Time, endpoints []stats.Endpoint) {
	samples := make(map[string]sample, len(endpoints))
	s.inFlight = 0
	for _, endpoint := range endpoints { // An address has one endpoint per protocol.
		sum := samples[endpoint.Address]
		samples[endpoint.Address] = sample{
			sum.requests + endpoint.Calls, sum.errors + endpoint.Failures, max(sum.p50, endpoint.LatencyP50), max(sum.p99, endpoint.LatencyP99), sum.inFlight + endpoint.InFlight,
		}
		s.inFlight += endpoint.InFlight
	}
	for address, current := range samples {
		if s.instances[address] == nil && current != (sample{}) {
			if s.instances == nil {
				s.instances = map[string]*timeSeries{}
			}
			s.instances[address] = &timeSeries{lastTick: s.instancesTick}
		}
	}
	for address, series := range s.instances {
		current, isDialled := samples[address]
		series.record(tick, now.Sub(s.instancesTime), current)
		if !isDialled && series.points == nil {
			delete(s.instances, address)
		}
	}
	s.instancesTick, s.instancesTime = tick, now
}

// getTotalRecent returns the recent traffic of the whole gateway, and the rate of unrouted requests.
func (h *history) getTotalRecent() (total Recent, unroutedRate float64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.total.getRecent(h.tick), h.unrouted.getRecent(h.tick).RequestsPerSecond
}

func (h *history) getServiceRecent(name string) Recent {
	h.mu.Lock()
	defer h.mu.Unlock()
	if service := h.services[name]; service != nil {
		return service.getRecent(h.tick)
	}
	return Recent{}
}

func (h *history) getInstanceRecent(name, address string) Recent {
	h.mu.Lock()
	defer h.mu.Unlock()
	if service := h.services[name]; service != nil && service.instances[address] != nil {
		return service.instances[address].getRecent(h.tick)
	}
	return Recent{}
}

// getHistory handles GET /api/history.
func (h *history) getHistory(r *http.Request) (History, error) {
	query := r.URL.Query()
	withInstances, err := parseBoolParameter(query, "instances")
	if err != nil {
		return History{}, err
	}
	names := query["service"]
	if len(names) > maxHistoryServices {
		return History{}, newHTTPError(http.StatusBadRequest, "the parameter service occurs %d times; the limit is %d", len(names), maxHistoryServices)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	document := History{
		Time: h.sampledAt, IntervalSeconds: sampleInterval.Seconds(), Total: h.total.export(h.tick), Services: map[string]ServiceSeries{},
	}
	for _, name := range names {
		service := h.services[name]
		if service == nil {
			continue
		}
		series := ServiceSeries{Series: service.export(h.tick), Instances: map[string]Series{}}
		if withInstances {
			for address, instance := range service.instances {
				series.Instances[address] = instance.export(h.tick)
			}
		}
		document.Services[name] = series
	}
	return document, nil
}

func toFloatMs(d time.Duration) float32 { return float32(roundThousandths(toMilliseconds(d))) }

func roundThousandths(value float64) float64 { return math.Round(value*1000) / 1000 }
