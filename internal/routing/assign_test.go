package routing

import (
	"slices"
	"testing"

	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/stats"
)

func TestFindConflictsPrefersOldestService(t *testing.T) {
	newView := func(created int64, routes ...string) *registry.View {
		return &registry.View{Created: created, Instances: []registry.Instance{{Address: "127.0.0.1:1", Routes: routes}}}
	}
	actual := FindConflicts(&registry.Catalog{Services: map[string]*registry.View{
		"billing": newView(3, "/api", "/billing"),
		"orders":  newView(1, "/api/"),
		"search":  newView(2, "/api", "shop.test/api"),
	}})
	expected := []stats.RouteConflict{
		{Route: "/api/", ActiveService: "orders", ShadowedService: "billing"},
		{Route: "/api/", ActiveService: "orders", ShadowedService: "search"},
	}
	if !slices.Equal(actual, expected) {
		t.Errorf("conflicts = %v, expected %v", actual, expected)
	}
}
