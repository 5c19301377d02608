package registry

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/usherlb/usher/zoo"
)

const (
	// removedServicesPath has a tombstone for each service that RemoveService deleted. A gateway that
	// starts later could not otherwise distinguish the removal from a loss of ZooKeeper's data.
	removedServicesPath = "/removed-services"
	// tombstoneRetention exceeds the time for which a gateway keeps the routes of a missing service.
	tombstoneRetention = 24 * time.Hour
)

// RemoveService deletes a service and its settings, and makes gateways drop its routes. It fails with
// zoo.ErrNotEmpty if the service has an instance, and with zoo.ErrNoNode if there is no such service.
func (c *Client) RemoveService(ctx context.Context, service string) error {
	service, err := normalizeServiceName(service)
	if err != nil {
		return fmt.Errorf("registry: remove service: %w", err)
	}
	if err := c.deleteService(ctx, service); err != nil {
		return fmt.Errorf("registry: remove service %q: %w", service, err)
	}
	c.pruneTombstones(ctx, service)
	return nil
}

// deleteService writes the tombstone first, since it has no effect while the service exists.
func (c *Client) deleteService(ctx context.Context, service string) error {
	children, _, err := c.zoo.Children(ctx, getServicePath(service))
	if err != nil {
		return err
	}
	if len(children) > 0 {
		return zoo.ErrNotEmpty
	}
	tombstone := removedServicesPath + "/" + service
	_, err = c.zoo.Create(ctx, tombstone, nil, zoo.Persistent, zoo.WithParents())
	if errors.Is(err, zoo.ErrNodeExists) {
		_, _ = c.zoo.Set(ctx, tombstone, nil, zoo.AnyVersion) // It only postpones pruning.
	} else if err != nil {
		return err
	}
	return c.zoo.Delete(ctx, getServicePath(service), zoo.AnyVersion)
}

// pruneTombstones deletes expired tombstones, except that of keptService. Failures are left to the next call.
func (c *Client) pruneTombstones(ctx context.Context, keptService string) {
	services, _, _ := c.zoo.Children(ctx, removedServicesPath)
	for _, service := range services {
		path := removedServicesPath + "/" + service
		stat, exists, _ := c.zoo.Exists(ctx, path)
		if exists && service != keptService && time.Since(stat.Modified) > tombstoneRetention {
			_ = c.zoo.Delete(ctx, path, stat.Version)
		}
	}
}

// WatchRemovedServices yields the sorted names that RemoveService was recently called with, as
// zoo.Client.WatchChildren does. A name that is also in the Catalog is a service that still exists, or exists again.
func (c *Client) WatchRemovedServices(ctx context.Context) iter.Seq2[[]string, error] {
	return c.zoo.WatchChildren(ctx, removedServicesPath)
}
