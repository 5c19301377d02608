package gateway

import (
	"errors"
	"slices"
	"strings"
)

// ConfigError identifies the invalid field of a Config.
type ConfigError struct {
	// Path locates the field by YAML keys and list indexes, as in "routes", "2", "prefix".
	Path []string
	Err  error
}

func (e *ConfigError) Error() string { return strings.Join(e.Path, ".") + ": " + e.Err.Error() }
func (e *ConfigError) Unwrap() error { return e.Err }

// wrapFieldError returns err as a *ConfigError with path prepended to its Path. It returns nil if err is nil.
func wrapFieldError(err error, path ...string) error {
	if inner, ok := errors.AsType[*ConfigError](err); ok {
		return &ConfigError{Path: slices.Concat(path, inner.Path), Err: inner.Err}
	}
	if err != nil {
		return &ConfigError{Path: path, Err: err}
	}
	return nil
}

var errNegative = errors.New("must not be negative")
