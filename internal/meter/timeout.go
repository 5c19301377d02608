package meter

import (
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/usherlb/usher/loadreport"
)

// NoTimeout is the timeout of a call without a deadline.
const NoTimeout time.Duration = math.MaxInt64

const grpcTimeoutHeader = "grpc-timeout"

// TimeoutHeaders are the lower-case names of the request headers that state a client's timeout.
var TimeoutHeaders = [...]string{grpcTimeoutHeader, loadreport.TimeoutHeader, "connect-timeout-ms", "x-envoy-expected-rq-timeout-ms"}

var grpcTimeoutUnits = map[byte]time.Duration{
	'H': time.Hour, 'M': time.Minute, 'S': time.Second, 'm': time.Millisecond, 'u': time.Microsecond, 'n': time.Nanosecond,
}

// ParseTimeout parses the value of the header name, one of TimeoutHeaders. It returns NoTimeout for a value that is
// empty, malformed or 0, which Envoy uses for no timeout.
func ParseTimeout(name, value string) time.Duration {
	value = strings.TrimSpace(value)
	if value == "" {
		return NoTimeout
	}
	unit := time.Millisecond
	if name == grpcTimeoutHeader {
		unit = grpcTimeoutUnits[value[len(value)-1]]
		value = value[:len(value)-1]
	}
	count, err := strconv.ParseInt(value, 10, 64)
	if err != nil || count <= 0 || unit == 0 || count > int64(NoTimeout/unit) {
		return NoTimeout
	}
	return time.Duration(count) * unit
}
