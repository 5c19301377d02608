package admin

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
)

// httpError is an error with the status code of its response.
type httpError struct {
	error
	status int
}

func newHTTPError(status int, format string, args ...any) error {
	return httpError{fmt.Errorf(format, args...), status}
}

// newJSONHandler serves the result of handle as JSON, and its error as an ErrorResponse.
func newJSONHandler[T any](handle func(*http.Request) (T, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		document, err := handle(r)
		if err != nil {
			writeError(w, err)
			return
		}
		writeJSON(w, http.StatusOK, document)
	})
}

// writeError treats an error other than an httpError as a ZooKeeper failure, with status 503.
func writeError(w http.ResponseWriter, err error) {
	status := http.StatusServiceUnavailable
	if httpErr, ok := errors.AsType[httpError](err); ok {
		status = httpErr.status
	}
	if status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", `Bearer realm="usher"`)
	}
	writeJSON(w, status, ErrorResponse{err.Error()})
}

func writeJSON[T any](w http.ResponseWriter, status int, document T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(document) // It fails only if the client has disconnected.
}
