package dubbo

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode"

	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/dubbo/internal/dubbourl"
)

// validateProvider rejects values that Dubbo would parse incorrectly: one invalid
// znode can leave a Java consumer without any provider.
func (l Layout) validateProvider(inst registry.Instance, interfaces map[string]string) error {
	if l.Interface != "" && len(inst.Methods) > 1 {
		return fmt.Errorf("interface %q can name only one gRPC service, and the server has %d: set java_package in their protobuf files", l.Interface, len(inst.Methods))
	}
	if inst.Protocol != "" && inst.Protocol != registry.ProtocolGRPC {
		return fmt.Errorf("only a gRPC server can be a Triple provider, but the protocol is %.40q", inst.Protocol)
	}
	if l.WarmUp < 0 || l.WarmUp.Milliseconds() > math.MaxInt32 {
		return fmt.Errorf("warm-up %v is not between 0 and 24 days", l.WarmUp)
	}
	if strings.Contains(inst.Address, "%") {
		return fmt.Errorf("address %.80q has an IPv6 zone, which is not valid on another host", inst.Address)
	}
	_, isInterface := interfaces[l.Application]
	if l.InstanceRoot == l.Root && (isInterface || slices.Contains(reservedNames, l.Application)) {
		return fmt.Errorf("application %q needs another name: %s is used for something else", l.Application, l.getApplicationPath(l.Application))
	}
	errs := []error{
		validateName("application", l.Application), validateValue("group", l.Group, ",*/"), validateValue("version", l.Version, ",*:"),
		validateValue("tag", l.Tag, ""), validateValue("zone", inst.Metadata[dubbourl.KeyZone], ""),
	}
	if strings.ContainsFunc(l.Group+l.Version+l.Tag, func(r rune) bool { return r > unicode.MaxASCII }) {
		errs = append(errs, errors.New("group, version and tag are sent in headers, so they must be ASCII"))
	}
	for iface, service := range interfaces {
		errs = append(errs, validateName("interface", iface), validateName("service", service))
		if slices.Contains(reservedNames, iface) {
			errs = append(errs, fmt.Errorf("interface %q has the name of one of Dubbo's own directories", iface))
		}
		for _, method := range inst.Methods[service] {
			errs = append(errs, validateName("method", method))
		}
	}
	return cmp.Or(errs...)
}

func validateName(description, name string) error {
	return cmp.Or(validatePathSegment(description, name), validateValue(description, name, ",*:?#"))
}

// validateValue validates a URL parameter, in which separators cannot be escaped.
func validateValue(description, value, special string) error {
	special = "&;" + special
	if strings.ContainsAny(value, special) || strings.ContainsFunc(value, unicode.IsControl) {
		return fmt.Errorf("%s %.80q must not hold control characters or any of %s", description, value, special)
	}
	return nil
}

// validatePathSegment validates text that becomes one element of a znode's path.
func validatePathSegment(description, text string) error {
	isInvalid := func(r rune) bool { return r <= ' ' || r == '/' || r >= 0x7f && r <= 0x9f || r >= 0xd800 }
	if text == "" || text == "." || text == ".." || len(text) > 255 || strings.ContainsFunc(text, isInvalid) {
		return fmt.Errorf("%s %.80q must be 1 to 255 bytes without spaces, slashes or control characters", description, text)
	}
	return nil
}
