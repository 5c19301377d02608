package meter

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

// LimitVariable is the environment variable that sets a server's Limit.
const LimitVariable = "USHER_CONCURRENCY_LIMIT"

// Limit is a concurrency limit: NoLimit, AdaptiveLimit, or the maximum number of calls in flight.
type Limit int

const (
	// NoLimit admits every call that can meet its deadline.
	NoLimit Limit = 0
	// AdaptiveLimit derives the limit from the measured latency and throughput.
	AdaptiveLimit Limit = -1
)

// ParseLimit parses "adaptive" or a positive integer. An empty text, "0" and "off" mean NoLimit.
func ParseLimit(text string) (Limit, error) {
	normalized := strings.ToLower(strings.TrimSpace(text))
	switch normalized {
	case "", "off":
		return NoLimit, nil
	case "adaptive":
		return AdaptiveLimit, nil
	}
	count, err := strconv.ParseUint(normalized, 10, 31)
	if err != nil {
		return NoLimit, fmt.Errorf(`invalid concurrency limit %q: expected "adaptive", "off" or a positive integer`, text)
	}
	return Limit(count), nil
}

// ReadLimitVariable parses the environment variable LimitVariable.
func ReadLimitVariable() (Limit, error) {
	limit, err := ParseLimit(os.Getenv(LimitVariable))
	if err != nil {
		return NoLimit, fmt.Errorf("%s: %w", LimitVariable, err)
	}
	return limit, nil
}
