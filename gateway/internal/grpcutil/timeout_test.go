package grpcutil

import (
	"testing"
	"time"

	"github.com/usherlb/usher/internal/testutil"
)

func TestTimeoutRoundTrip(t *testing.T) {
	for text, expected := range map[string]time.Duration{"1n": 1, "99999999n": 99_999_999, "100000u": 100 * time.Millisecond, "3600000m": time.Hour} {
		timeout, isValid := ParseTimeout(text)
		if !isValid || timeout != expected {
			t.Errorf("ParseTimeout(%q) = %v, %t, expected %v", text, timeout, isValid, expected)
		}
		testutil.AssertEqual(t, "formatted timeout", FormatTimeout(expected), text)
	}
}

func TestParseTimeoutRejectsInvalidValues(t *testing.T) {
	for _, text := range []string{"", "S", "1", "1s", "-1S", "100000000n", "99999999H"} {
		_, isValid := ParseTimeout(text)
		testutil.AssertEqual(t, "validity of "+text, isValid, false)
	}
}
