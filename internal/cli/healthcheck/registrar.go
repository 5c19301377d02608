package healthcheck

import (
	"context"
	"fmt"
	"time"

	"github.com/usherlb/usher/registry"
)

const (
	// unhealthyThreshold is the number of consecutive failed checks that deregisters an
	// instance. It exceeds 1, so that one slow response does not remove a busy instance.
	unhealthyThreshold = 2
	// startupInterval is the time between checks during Registrar.StartupPeriod.
	startupInterval = 100 * time.Millisecond
)

// Registrar keeps Instance registered while Check passes.
type Registrar struct {
	Registry *registry.Client
	Instance registry.Instance
	Options  []registry.RegisterOption
	Check    Check
	// StartupPeriod is how long a program that has never been healthy is checked more often, and without a warning.
	StartupPeriod time.Duration
	// Unreachable, if not nil, signals that a request could not be delivered. That counts as a failed check, and starts the next.
	Unreachable <-chan struct{}
}

// Run checks and registers until ctx is done. It returns the current registration, or nil, for the caller to close.
func (r Registrar) Run(ctx context.Context) (*registry.Registration, error) {
	log := r.Registry.Logger().With("service", r.Instance.Service, "address", r.Instance.Address)
	var registration *registry.Registration
	startupDeadline := time.Now().Add(r.StartupPeriod)
	for failureCount := 0; ; {
		startedAt, interval := time.Now(), r.Check.Interval
		err := r.Check.Run(ctx)
		switch {
		case ctx.Err() != nil:
			return registration, nil
		case err == nil:
			failureCount, startupDeadline = 0, time.Time{}
		case startedAt.Before(startupDeadline):
			interval = min(interval, startupInterval)
		default:
			failureCount++
		}

		switch {
		case registration == nil && err == nil:
			log.Info("healthy; registering")
			registration, err = r.Registry.Register(r.Instance, r.Options...)
			if err != nil {
				return nil, fmt.Errorf("register %s: %w", r.Instance.Address, err)
			}
		case registration == nil && failureCount == 1:
			log.Warn("not healthy yet; waiting", "error", err)
		case registration != nil && failureCount >= unhealthyThreshold:
			log.Warn("unhealthy; deregistering until a check passes", "error", err)
			if err := registration.Close(); err != nil {
				log.Warn("ZooKeeper has not confirmed the deregistration", "error", err)
			}
			registration = nil
		}

		unreachable := r.Unreachable
		if registration == nil {
			unreachable = nil
		}
		select {
		case <-time.After(interval - time.Since(startedAt)):
		case <-unreachable:
			failureCount++
		case <-ctx.Done():
			return registration, nil
		}
	}
}
