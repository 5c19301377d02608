package routing

import (
	"strconv"
	"testing"

	"github.com/usherlb/usher/internal/testutil"
)

func TestHedgePolicyNeedsAnExactMatchAndYieldsToFalse(t *testing.T) {
	var routes []*Route[string]
	for _, rule := range []Rule{
		{Pattern: ParsePattern("/"), Service: "shop"},
		{Pattern: ParsePattern("/catalog"), Hedge: new(true)},
		{Pattern: ParsePattern("/catalog/orders"), Hedge: new(false)},
		{Pattern: ParsePattern("/catalog/orders/status"), Hedge: new(true)},
		{Pattern: ParsePattern("pay.test/"), Hedge: new(false)},
	} {
		routes = append(routes, NewRoute(rule, false, ""))
	}
	table := NewTable(routes)
	for _, c := range []struct{ host, target, expected string }{
		{"", "/cart", "unset"},
		{"", "/catalog/1", "true"},
		{"", "/CATALOG/1", "unset"},
		{"", "/catalog/orders/1", "false"},
		{"", "/catalog/ORDERS/1", "false"},
		{"", "/catalog/orders/status", "true"},
		{"pay.test", "/catalog/1", "false"},
	} {
		match, _, err := table.Resolve(c.host, c.target, nil, nil)
		testutil.RequireNoError(t, err)
		actual := "unset"
		if match.Forwarding.Hedge != nil {
			actual = strconv.FormatBool(*match.Forwarding.Hedge)
		}
		testutil.AssertEqual(t, c.host+c.target, actual, c.expected)
	}
}
