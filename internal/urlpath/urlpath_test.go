package urlpath

import (
	"testing"

	"github.com/usherlb/usher/internal/testutil"
)

func TestStripPrefixKeepsTheQueryAndTheLastParameters(t *testing.T) {
	for target, expected := range map[string]string{
		"/api":              "/",
		"/api?q=/a":         "/?q=/a",
		"/%61pi/orders":     "/orders",
		"/api;v=1/orders":   "/orders",
		"/api;jsessionid=1": "/;jsessionid=1",
	} {
		testutil.AssertEqual(t, "StripPrefix of "+target, StripPrefix(target, 1), expected)
	}
}
