package meter

import (
	"testing"
	"time"
)

func TestParseLimit(t *testing.T) {
	for text, expected := range map[string]Limit{"": NoLimit, "0": NoLimit, "OFF": NoLimit, " Adaptive\r\n": AdaptiveLimit, "64 ": 64} {
		if actual, err := ParseLimit(text); actual != expected || err != nil {
			t.Errorf("ParseLimit(%q) = %d, %v; expected %d", text, actual, err, expected)
		}
	}
	for _, text := range []string{"-1", "1.5", "auto", "99999999999"} {
		if _, err := ParseLimit(text); err == nil {
			t.Errorf("ParseLimit(%q) succeeded", text)
		}
	}
}

func TestParseTimeout(t *testing.T) {
	for value, expected := range map[string]time.Duration{
		"999500u": 999500 * time.Microsecond, "2S": 2 * time.Second,
		"": NoTimeout, "S": NoTimeout, "15": NoTimeout, "-1S": NoTimeout, "99999999H": NoTimeout,
	} {
		if actual := ParseTimeout("grpc-timeout", value); actual != expected {
			t.Errorf("grpc-timeout %q = %v, expected %v", value, actual, expected)
		}
	}
	for value, expected := range map[string]time.Duration{"250": 250 * time.Millisecond, "0": NoTimeout, "1s": NoTimeout} {
		if actual := ParseTimeout("usher-timeout-ms", " "+value); actual != expected {
			t.Errorf("usher-timeout-ms %q = %v, expected %v", value, actual, expected)
		}
	}
}

func FuzzParseTimeout(f *testing.F) {
	f.Add("999500u")
	f.Add("9223372036854775807")
	f.Fuzz(func(t *testing.T, value string) {
		for _, name := range TimeoutHeaders {
			if actual := ParseTimeout(name, value); actual <= 0 {
				t.Errorf("%s %q = %v", name, value, actual)
			}
		}
	})
}

func TestIsHealthCheck(t *testing.T) {
	for path, expected := range map[string]bool{
		"/healthz": true, "/api/health/": true, "/actuator/health/liveness": true, "/grpc.health.v1.Health/Check": true,
		"": false, "/": false, "/healthcare": false, "/health/records/7": false,
	} {
		if actual := IsHealthCheck(path); actual != expected {
			t.Errorf("IsHealthCheck(%q) = %v", path, actual)
		}
	}
}
