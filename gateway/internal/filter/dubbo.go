package filter

import (
	"path"
	"strings"

	"github.com/usherlb/usher/internal/pool"
)

// newDubboFilter returns the filter that sets the headers and the path by which a Dubbo provider selects an exported service.
func newDubboFilter(config Config) Filter {
	if config.DubboInterface == "" {
		return Filter{}
	}
	return Filter{OnAttempt: func(attempt *Attempt) { applyDubboOverrides(attempt, config.DubboInterface) }}
}

func applyDubboOverrides(attempt *Attempt, interfaceName string) {
	var overrides pool.RequestOverrides
	if attempt.Overrides != nil {
		overrides = *attempt.Overrides
	}
	headers := &attempt.Headers
	// The client's group and version are removed even if the endpoint
	// has none. Otherwise it could call an export that the route excludes.
	headers.RemoveFunc(func(name string) bool {
		return name == "tri-service-group" || name == "tri-service-version" || overrides.Headers[name] != nil
	})
	for key, values := range overrides.Headers {
		name := NewHeaderName(key)
		if key == "token" {
			name = name.AsSensitive()
		}
		headers.Add(name, values[0])
	}
	if overrides.Path == "" {
		return
	}
	// The client may name the Java interface or, under a context path, the protobuf service.
	service, method, hasMethod := strings.Cut(strings.TrimPrefix(headers.View().Path, "/"), "/")
	if hasMethod && service != overrides.Path && (service == interfaceName || service == path.Base(overrides.Path)) {
		headers.SetPath("/" + overrides.Path + "/" + method)
	}
}
