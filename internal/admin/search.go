package admin

import (
	"net/http"
	"strings"
)

const maxSearchMatches = 100

// searchAddresses handles GET /api/search.
func (s *server) searchAddresses(r *http.Request) (Search, error) {
	text := strings.ToLower(strings.TrimSpace(r.URL.Query().Get("q"))) // Canonical addresses are in lower case.
	if text == "" {
		return Search{}, newHTTPError(http.StatusBadRequest, "the parameter q is missing: give a part of an address")
	}
	snapshot := s.takeSnapshot(r.Context())
	result := Search{Matches: []Match{}}
	for _, name := range snapshot.listServiceNames() {
		view, _ := snapshot.findView(name)
		if view == nil {
			continue
		}
		for i := range view.Instances {
			address := view.Instances[i].Address
			isVariant := i > 0 && view.Instances[i-1].Address == address
			if isVariant || !strings.Contains(address, text) {
				continue
			}
			if len(result.Matches) == maxSearchMatches {
				result.Truncated = true
				return result, nil
			}
			result.Matches = append(result.Matches, Match{Service: name, Address: address})
		}
	}
	return result, nil
}
