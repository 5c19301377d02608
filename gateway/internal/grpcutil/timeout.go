package grpcutil

import (
	"math"
	"strconv"
	"strings"
	"time"
)

// A grpc-timeout value is at most eight digits, followed by one of timeoutUnitLetters.
const (
	maxTimeoutValue    = 99_999_999
	timeoutUnitLetters = "numSMH"
)

// timeoutUnits has the unit of each of timeoutUnitLetters.
var timeoutUnits = [...]time.Duration{time.Nanosecond, time.Microsecond, time.Millisecond, time.Second, time.Minute, time.Hour}

// ParseTimeout parses a grpc-timeout value. It reports false if text is malformed or overflows a Duration.
func ParseTimeout(text string) (time.Duration, bool) {
	if text == "" {
		return 0, false
	}
	lastIndex := len(text) - 1
	unitIndex := strings.IndexByte(timeoutUnitLetters, text[lastIndex])
	value, err := strconv.ParseUint(text[:lastIndex], 10, 32)
	if unitIndex < 0 || err != nil || value > maxTimeoutValue {
		return 0, false
	}
	unit := timeoutUnits[unitIndex]
	return time.Duration(value) * unit, time.Duration(value) <= math.MaxInt64/unit
}

// FormatTimeout returns a grpc-timeout value in the smallest unit in which timeout fits.
func FormatTimeout(timeout time.Duration) string {
	unitIndex := 0
	for timeout/timeoutUnits[unitIndex] > maxTimeoutValue {
		unitIndex++
	}
	return strconv.FormatInt(int64(timeout/timeoutUnits[unitIndex]), 10) + timeoutUnitLetters[unitIndex:unitIndex+1]
}
