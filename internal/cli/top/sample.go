// Package top samples a gateway's counters, and computes and prints rates for "usher top".
package top

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/usherlb/usher/internal/admin"
	"github.com/usherlb/usher/internal/cli/adminclient"
)

// maxDetailedServices is the number of services up to which a sample includes their instances.
const maxDetailedServices = 5

// Sample holds a gateway's counters at one point in time.
type Sample struct {
	admin.Overview
	details map[string]admin.Service
}

// TakeSample reads the counters of serviceName, or of all services if it is empty.
func TakeSample(ctx context.Context, client adminclient.Client, serviceName string) (s Sample, err error) {
	s.Overview, err = client.GetJSON[admin.Overview](ctx, "overview", nil)
	if err != nil {
		return s, err
	}
	if serviceName != "" {
		s.Services = slices.DeleteFunc(s.Services, func(service admin.Summary) bool { return service.Name != serviceName })
		if len(s.Services) == 0 {
			return s, errors.New("the gateway knows no service " + strconv.Quote(serviceName) + "; 'usher top' lists them")
		}
	}
	if len(s.Services) > maxDetailedServices {
		return s, nil
	}
	s.details = map[string]admin.Service{}
	for _, service := range s.Services {
		s.details[service.Name], err = client.GetService(ctx, service.Name)
		if err != nil {
			return s, err
		}
	}
	return s, nil
}

// Rates is the traffic between two samples.
type Rates struct {
	Time        time.Time      `json:"time"`
	View        admin.View     `json:"view"`
	Connections int            `json:"connections"`
	InFlight    int            `json:"inFlight"`
	Unrouted    float64        `json:"unroutedPerSecond"`
	Services    []ServiceRates `json:"services"`
}

// ServiceRates is the traffic of one service.
type ServiceRates struct {
	admin.Summary
	RequestRate float64         `json:"requestsPerSecond"`
	ErrorRate   float64         `json:"errorsPerSecond"`
	MeanMs      float64         `json:"meanLatencyMs"`
	Backends    []InstanceRates `json:"backends,omitempty"`
}

// InstanceRates is the traffic of one instance. Share is its fraction of the service's calls.
type InstanceRates struct {
	admin.Instance
	CallRate    float64 `json:"callsPerSecond"`
	FailureRate float64 `json:"failuresPerSecond"`
	Share       float64 `json:"share"`
}

// computeCounterDelta treats a counter that decreased as one that restarted from zero.
func computeCounterDelta[N uint64 | float64](before, current N) float64 {
	if current < before {
		return float64(current)
	}
	return float64(current - before)
}

// divideOrZero returns 0 unless divisor is positive.
func divideOrZero(dividend, divisor float64) float64 {
	if divisor <= 0 {
		return 0
	}
	return dividend / divisor
}

// ComputeRates returns the traffic from last to s, with the services in descending order of request rate.
func (s Sample) ComputeRates(last Sample) Rates {
	seconds := s.Time.Sub(last.Time).Seconds()
	rates := Rates{s.Time, s.View, s.Connections, s.InFlight, divideOrZero(computeCounterDelta(last.Unrouted, s.Unrouted), seconds), []ServiceRates{}}
	previous := map[string]admin.Summary{}
	for _, service := range last.Services {
		previous[service.Name] = service
	}
	for _, current := range s.Services {
		before := previous[current.Name]
		requests := computeCounterDelta(before.Requests, current.Requests)
		rates.Services = append(rates.Services, ServiceRates{
			Summary:     current,
			RequestRate: divideOrZero(requests, seconds),
			ErrorRate:   divideOrZero(computeCounterDelta(before.Errors, current.Errors), seconds),
			MeanMs:      divideOrZero(computeCounterDelta(before.LatencySumMs, current.LatencySumMs), requests),
			Backends:    computeInstanceRates(last.details[current.Name], s.details[current.Name]),
		})
	}
	slices.SortStableFunc(rates.Services, func(a, b ServiceRates) int { return cmp.Compare(b.RequestRate, a.RequestRate) })
	return rates
}

func computeInstanceRates(last, next admin.Service) (rates []InstanceRates) {
	seconds, total := next.Time.Sub(last.Time).Seconds(), 0.0
	previous := map[[3]string]admin.Instance{}
	for _, inst := range last.Instances {
		previous[[3]string{inst.Address, inst.Protocol, inst.Variant}] = inst
	}
	for _, current := range next.Instances {
		before := previous[[3]string{current.Address, current.Protocol, current.Variant}]
		calls := divideOrZero(computeCounterDelta(before.Calls, current.Calls), seconds)
		rates = append(rates, InstanceRates{Instance: current, CallRate: calls, FailureRate: divideOrZero(computeCounterDelta(before.Failures, current.Failures), seconds)})
		total += calls
	}
	for i := range rates {
		rates[i].Share = divideOrZero(rates[i].CallRate, total)
	}
	return rates
}
