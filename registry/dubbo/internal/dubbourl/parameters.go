package dubbourl

import (
	"fmt"
	"strconv"
	"strings"
)

// Parameters of a provider. The first five are also the labels of its instance.
const (
	KeyApplication = "application"
	KeyGroup       = "group"
	KeyVersion     = "version"
	KeyTag         = "dubbo.tag"
	KeyZone        = "zone"
	KeyWeight      = "weight"
	KeyWarmUp      = "warmup"
	KeyTimestamp   = "timestamp"
	KeyEnabled     = "enabled"
	KeyDisabled    = "disabled"
	KeyToken       = "token"
	KeyInterface   = "interface"
	KeySide        = "side"

	// Rules test these parts of a URL as parameters.
	KeyProtocol = "protocol"
	KeyHost     = "host"
	KeyPort     = "port"
	KeyAddress  = "address"
	KeyPath     = "path"

	// KeyUnknown labels an instance whose group and version are unknown.
	KeyUnknown = "dubbo.unknown"
)

// Triple is the URL scheme of Dubbo's gRPC-compatible protocol.
const Triple = "tri"

// KeyRegisterMode with the value AdaptiveMode marks Usher's providers.
// They all select the same registration levels, so none hides another.
const (
	KeyRegisterMode = "usher.register-mode"
	AdaptiveMode    = "adaptive"
)

// Values of KeySide.
const (
	SideProvider = "provider"
	SideConsumer = "consumer"
)

// OverridableKeys lists the parameters that rules can change.
var OverridableKeys = []string{KeyWeight, KeyWarmUp, KeyDisabled, KeyTag}

// ValidateNumbers checks that the weight, warm-up and timestamp parameters are unset or integers.
func ValidateNumbers(param func(key string) string) error {
	for _, key := range []string{KeyWeight, KeyWarmUp, KeyTimestamp} {
		bits := 32
		if key == KeyTimestamp {
			bits = 64
		}
		if text := param(key); text != "" {
			if _, err := strconv.ParseInt(text, 10, bits); err != nil {
				return fmt.Errorf("%s %.40q is not a whole number of %d bits", key, text, bits)
			}
		}
	}
	return nil
}

// ParseNumber parses a parameter that ValidateNumbers has accepted. It returns fallback for "".
func ParseNumber(text string, fallback int64) int64 {
	if text == "" {
		return fallback
	}
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}

// IsTrue reports whether text is "true" in any case, as in Java.
func IsTrue(text string) bool { return strings.EqualFold(text, "true") }

// IsFalse reports whether text is set and is not "true", as in Java.
func IsFalse(text string) bool { return text != "" && !IsTrue(text) }

// SplitList returns the non-empty items of a comma-separated list.
func SplitList(list string) []string {
	var items []string
	for item := range strings.SplitSeq(list, ",") {
		item = strings.TrimSpace(item)
		if item != "" {
			items = append(items, item)
		}
	}
	return items
}

// FormatServiceKey returns Dubbo's name for an interface in one group and version.
func FormatServiceKey(group, iface, version string) string {
	return strings.TrimPrefix(group+"/", "/") + iface + strings.TrimSuffix(":"+version, ":")
}
