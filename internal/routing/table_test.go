package routing

import (
	"errors"
	"testing"
)

func TestTableMatchesWholeSegments(t *testing.T) {
	var routes []*Route[string]
	for _, text := range []string{"/api", "/api/v1/", "/caf%C3%A9", "shop.test/", "shop.test/api", "*.shop.test/img", "[::1]/"} {
		routes = append(routes, NewRoute(Rule{Pattern: ParsePattern(text), Service: "shop"}, false, text))
	}
	table := NewTable(routes)
	for _, c := range []struct{ host, target, expected string }{
		{"", "/api", "/api"},
		{"", "/api/", "/api"},
		{"", "/api?x=/v1", "/api"},
		{"", "/apiary", ""},
		{"", "/api/v10", "/api"},
		{"", "/api/v1/a/b/c/d/e/f", "/api/v1/"},
		{"", "/%61pi/v%31", "/api/v1/"},
		{"", "/api%2Fv1", ""},
		{"", "/café/menu", "/caf%C3%A9"},
		{"", "*", ""},
		{"SHOP.test.:8080", "/api/v1", "shop.test/api"},
		{"shop.test", "/x", "shop.test/"},
		{"a.shop.test", "/img/1", "*.shop.test/img"},
		{"a.shop.test", "/api", "/api"},
		{"[::1]:80", "/x", "[::1]/"},
	} {
		match, _, err := table.Resolve(c.host, c.target, nil, nil)
		var actual string
		if err == nil {
			actual = match.Route.State
		}
		if actual != c.expected || errors.Is(err, ErrDotSegment) {
			t.Errorf("%s%s matched %q (error: %v), expected %q", c.host, c.target, actual, err, c.expected)
		}
	}
}

func TestDotSegmentsAreFoundInAnyEncoding(t *testing.T) {
	for target, expected := range map[string]bool{
		"/a/../b": false, "/a/..": false, "/a/./b": false, "/a/%2e%2E/b": false, "/a/.%2e": false, "/a%2f..%2fb": false,
		`/a\..\b`: false, "/a/..%5cb": false, "/a/..;x/b": false, "/a/%252e%252e/b": false, "/a/..%00/b": false, "/a/..#": false,
		"/.well-known/x": true, "/a/.../b": true, "/a..b/c.": true, "/a?to=/../b": true, "/100%": true, "/%zz": true,
	} {
		if _, isSafe := NormalizeTarget(target); isSafe != expected {
			t.Errorf("%s: isSafe = %v, expected %v", target, isSafe, expected)
		}
	}
}
