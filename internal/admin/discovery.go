package admin

import (
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"

	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/stats"
)

const labelPrefix = "__meta_usher_"

var invalidLabelCharacter = regexp.MustCompile(`[^a-zA-Z0-9_]`)

// targetGroup is an element of Prometheus's HTTP service discovery.
type targetGroup struct {
	Targets []string          `json:"targets"`
	Labels  map[string]string `json:"labels"`
}

// listTargetGroups lists the instances of all services, or of those in the query parameter service.
func (s *server) listTargetGroups(r *http.Request) ([]targetGroup, error) {
	snapshot := s.takeSnapshot(r.Context())
	if !snapshot.hasCatalog {
		return nil, errNoView // Prometheus keeps its targets on an error, and drops them on an empty list.
	}
	requestedNames := r.URL.Query()["service"]
	groups := []targetGroup{}
	for _, name := range snapshot.listServiceNames() {
		if len(requestedNames) > 0 && !slices.Contains(requestedNames, name) {
			continue
		}
		status, err := snapshot.lookupService(name)
		if err != nil {
			return nil, err
		}
		for _, e := range status.listEndpoints() {
			if e.State == stats.StateDraining {
				continue // The instance has deregistered.
			}
			labels := map[string]string{
				labelPrefix + "service":  name,
				labelPrefix + "protocol": e.Instance.Protocol,
				labelPrefix + "drained":  strconv.FormatBool(e.State == stats.StateDrained),
			}
			metadata := registry.RedactMetadata(e.Instance.Metadata)
			for _, key := range slices.Sorted(maps.Keys(metadata)) { // Sorted, so that keys that map to one label resolve deterministically.
				labels[labelPrefix+"metadata_"+invalidLabelCharacter.ReplaceAllString(key, "_")] = metadata[key]
			}
			groups = append(groups, targetGroup{Targets: []string{e.Instance.Address}, Labels: labels})
		}
	}
	return groups, nil
}
