package registry_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/usherlb/usher/registry"
)

func TestHedgeMatchesWholeSegments(t *testing.T) {
	settings, err := registry.Settings{Hedge: []string{" /shop.Orders/Get\r\n", "/api/", "/api", "/api/v2", "/api-docs"}}.Normalize()
	if expected := []string{"/api", "/api-docs", "/api/v2", "/shop.Orders/Get"}; err != nil || !slices.Equal(settings.Hedge, expected) {
		t.Fatalf("prefixes %q and error %v; expected %q", settings.Hedge, err, expected)
	}
	for path, expected := range map[string]string{
		"/shop.Orders/Get": "/shop.Orders/Get", "/shop.Orders/GetAndDelete": "", "/shop.Orders/get": "", "/shop.Orders": "",
		"/api": "/api", "/api/": "/api", "/api/v2/x": "/api/v2", "/api/v22": "/api", "/apis": "", "": "",
	} {
		if actual, ok := settings.MatchHedge(path); actual != expected || ok != (expected != "") {
			t.Errorf("%q matches %q, %t; expected %q", path, actual, ok, expected)
		}
	}
	if _, ok := (registry.Settings{Hedge: []string{"/"}}).MatchHedge("/any/path"); !ok {
		t.Error("/ does not match every path")
	}
}

func TestInvalidHedgePrefixes(t *testing.T) {
	for _, prefixes := range [][]string{
		{""}, {"shop.Orders/Get"}, {"//"}, {"/shop.Orders/*"}, {"/a,/b"}, {"/a /b"}, {"/a?b=1"},
		{"/" + strings.Repeat("a", 1024)}, slices.Repeat([]string{"/a"}, 101),
	} {
		if _, err := (registry.Settings{Hedge: prefixes}).Normalize(); err == nil || !strings.Contains(err.Error(), "hedge") {
			t.Errorf("%.80q: error %v; expected one that names hedge", prefixes, err)
		}
	}
}
