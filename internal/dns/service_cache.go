package dns

import (
	"context"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/usherlb/usher/gateway/endpoints"
)

// maxCachedServices bounds the services whose endpoints are checked. The least recently queried is evicted.
const maxCachedServices = 5000

// serviceCache subscribes to a service when it is first queried.
type serviceCache struct {
	source *endpoints.Source

	mu            sync.Mutex
	subscriptions *simplelru.LRU[string, *endpoints.Subscription]
}

func newServiceCache(source *endpoints.Source) *serviceCache {
	closeEvicted := func(_ string, subscription *endpoints.Subscription) { subscription.Close() }
	subscriptions, _ := simplelru.NewLRU(maxCachedServices, closeEvicted) // It fails only for a size below 1.
	return &serviceCache{source: source, subscriptions: subscriptions}
}

// getAssignment returns the endpoints of the service that has this name in any letter case.
func (c *serviceCache) getAssignment(ctx context.Context, name string) (*endpoints.Assignment, error) {
	service, exists, err := c.source.FindService(ctx, name)
	if err != nil || !exists {
		return new(endpoints.Assignment), err
	}
	subscription, err := c.subscribe(service)
	if err != nil {
		return nil, err
	}
	if err := subscription.WaitUntilReady(ctx); err != nil {
		return nil, err
	}
	return subscription.Assignment(), nil
}

func (c *serviceCache) subscribe(service string) (*endpoints.Subscription, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if subscription, isCached := c.subscriptions.Get(service); isCached {
		return subscription, nil
	}
	subscription, err := c.source.Subscribe(service, func(*endpoints.Assignment) {})
	if err == nil {
		c.subscriptions.Add(service, subscription)
	}
	return subscription, err
}

func (c *serviceCache) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.subscriptions.Purge()
}
