package admin

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/usherlb/usher/gateway"
)

const defaultEventLimit = 200

// listEvents handles GET /api/events.
func (s *server) listEvents(r *http.Request) (Events, error) {
	query := r.URL.Query()
	afterID, afterErr := parseUintParameter(query, "after")
	limit, limitErr := parseUintParameter(query, "limit")
	if err := cmp.Or(afterErr, limitErr); err != nil {
		return Events{}, err
	}
	events, lastID := s.Gateway.Events(afterID)
	if service := strings.TrimSpace(query.Get("service")); service != "" {
		events = slices.DeleteFunc(events, func(e gateway.Event) bool { return e.Service != "" && e.Service != service })
	}
	count := int(min(cmp.Or(limit, defaultEventLimit), uint64(len(events))))
	return Events{Events: append([]gateway.Event{}, events[len(events)-count:]...), LastID: lastID}, nil
}
