package admin

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// parseParameter returns the zero value if the query lacks the parameter. expected describes a valid value.
func parseParameter[T any](query url.Values, name, expected string, parse func(string) (T, error)) (value T, err error) {
	if !query.Has(name) {
		return value, nil
	}
	value, err = parse(strings.TrimSpace(query.Get(name)))
	if err != nil {
		return value, newHTTPError(http.StatusBadRequest, "the parameter %s must be %s, not %.40q", name, expected, query.Get(name))
	}
	return value, nil
}

func parseBoolParameter(query url.Values, name string) (bool, error) {
	return parseParameter(query, name, "true or false", strconv.ParseBool)
}

func parseUintParameter(query url.Values, name string) (uint64, error) {
	return parseParameter(query, name, "a whole number", func(text string) (uint64, error) { return strconv.ParseUint(text, 10, 64) })
}

func parseDurationParameter(query url.Values, name string) (time.Duration, error) {
	return parseParameter(query, name, "a duration with a unit, such as 250ms", time.ParseDuration)
}
