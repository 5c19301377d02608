package admin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/usherlb/usher/registry"
)

const maxChangeBytes = 4 << 10

// settingsEdit is a parsed request to change a service's settings.
type settingsEdit struct {
	address string // empty unless it concerns one instance
	apply   func(*registry.Settings)
}

// editParsers holds the parser of each action's request body.
var editParsers = map[string]func(*http.Request) (settingsEdit, error){
	"drain": parseDrain, "undrain": parseUndrain, "weight": parseWeight, "policy": parsePolicy, "split": parseSplit,
}

func parseDrain(r *http.Request) (settingsEdit, error) {
	address, err := readAddress(r)
	return settingsEdit{address, func(s *registry.Settings) { s.Drain(address) }}, err
}

func parseUndrain(r *http.Request) (settingsEdit, error) {
	address, err := readAddress(r)
	return settingsEdit{address, func(s *registry.Settings) { s.Undrain(address) }}, err
}

func readAddress(r *http.Request) (string, error) {
	body, err := decodeBody[AddressChange](r)
	if err != nil {
		return "", err
	}
	return registry.CanonicalAddress(body.Address)
}

func parseWeight(r *http.Request) (settingsEdit, error) {
	body, err := decodeBody[WeightChange](r)
	if err != nil {
		return settingsEdit{}, err
	}
	address, err := registry.CanonicalAddress(body.Address)
	if err != nil {
		return settingsEdit{}, err
	}
	if body.Weight == nil {
		return settingsEdit{address, func(s *registry.Settings) { s.ResetWeight(address) }}, nil
	}
	// This also rejects null, which is how JavaScript encodes NaN.
	text := strings.TrimSpace(strings.Trim(string(body.Weight), `"`))
	weight, err := strconv.Atoi(text)
	if err != nil || weight < 0 || weight > registry.MaxWeight {
		return settingsEdit{}, fmt.Errorf("the weight must be a whole number from 0 to %d, not %.40q", registry.MaxWeight, text)
	}
	return settingsEdit{address, func(s *registry.Settings) { s.SetWeight(address, weight) }}, nil
}

func parsePolicy(r *http.Request) (settingsEdit, error) {
	body, err := decodeBody[PolicyChange](r)
	if err != nil {
		return settingsEdit{}, err
	}
	policy := strings.ToLower(strings.TrimSpace(body.Policy))
	if policy == "" {
		return settingsEdit{}, errors.New("the field policy is missing")
	}
	if policy != registry.PolicyHash && body != (PolicyChange{Policy: body.Policy}) {
		return settingsEdit{}, fmt.Errorf("hashHeader, hashCookie and hashLoadFactor need the policy hash, not %.40q", policy)
	}
	return settingsEdit{apply: func(s *registry.Settings) {
		s.Policy, s.HashHeader, s.HashCookie, s.HashLoadFactor = policy, body.HashHeader, body.HashCookie, body.HashLoadFactor
	}}, nil
}

func parseSplit(r *http.Request) (settingsEdit, error) {
	body, err := decodeBody[SplitChange](r)
	if err != nil {
		return settingsEdit{}, err
	}
	if body.Split == nil {
		return settingsEdit{}, errors.New("the field split is missing; [] removes the split")
	}
	var split []registry.SplitTarget
	for i, target := range body.Split {
		if target.Percent == nil {
			return settingsEdit{}, fmt.Errorf("share %d of the split has no percent", i+1)
		}
		if slices.Contains(slices.Collect(maps.Values(target.Match)), "[redacted]") {
			return settingsEdit{}, fmt.Errorf("share %d of the split has a redacted label; give its real value", i+1)
		}
		split = append(split, registry.SplitTarget{Match: target.Match, Percent: *target.Percent})
	}
	return settingsEdit{apply: func(s *registry.Settings) { s.Split = split }}, nil
}

// decodeBody reads one JSON object. It rejects unknown fields, so that a misspelt "weight" is not a reset.
func decodeBody[T any](r *http.Request) (body T, err error) {
	decoder := json.NewDecoder(http.MaxBytesReader(nil, r.Body, maxChangeBytes))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&body)
	if mismatch, isMismatch := errors.AsType[*json.UnmarshalTypeError](err); isMismatch {
		return body, fmt.Errorf("%s must be %s", cmp.Or(mismatch.Field, "the body"), describeJSONType(mismatch.Type))
	}
	if errors.Is(err, io.EOF) {
		return body, errors.New("the body is empty: send a JSON object")
	}
	if err != nil {
		return body, fmt.Errorf("cannot read the body: %s", strings.TrimPrefix(err.Error(), "json: "))
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return body, errors.New("the body has data after its JSON object")
	}
	return body, nil
}

func describeJSONType(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "a string"
	case reflect.Float64:
		return "a number"
	case reflect.Slice:
		return "an array"
	}
	return "an object"
}
