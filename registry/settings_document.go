package registry

import (
	"bytes"
	"encoding/json"
	"encoding/json/jsontext"
	jsonv2 "encoding/json/v2"
	"fmt"
	"reflect"

	"github.com/usherlb/usher/internal/bom"
)

// maxSettingsBytes is large enough for a drain and a weight for each of 5,000 instances.
const maxSettingsBytes = 512 << 10

// decodeSettings reads an untrusted document. Its errors wrap ErrBadSettings.
func decodeSettings(data []byte) (Settings, error) {
	var doc struct {
		Settings
		Weights map[string]*int `json:"weights"` // null is no override, where 0 would stop all calls
	}
	if err := unmarshalSettings(data, &doc); err != nil {
		return Settings{}, fmt.Errorf("%w: %w", ErrBadSettings, err)
	}
	doc.Settings.Weights = map[string]int{}
	for address, weight := range doc.Weights {
		if weight != nil {
			doc.Settings.Weights[address] = *weight
		}
	}
	settings, err := doc.Normalize()
	if err != nil {
		return Settings{}, fmt.Errorf("%w: %w", ErrBadSettings, err)
	}
	return settings, nil
}

// parseDrainedLeniently returns the valid drained addresses of an invalid settings document.
func parseDrainedLeniently(data []byte) []string {
	var doc struct{ Drained []string }
	_ = unmarshalSettings(data, &doc) // a partially decoded document is sufficient
	var valid []string
	for _, address := range doc.Drained {
		if _, err := CanonicalAddress(address); err == nil {
			valid = append(valid, address)
		}
	}
	drained, _ := normalizeDrained(valid)
	return drained
}

// encodeSettings returns the document that replaces stored, which must be valid. It preserves the
// unknown members of stored, and those inside split targets if Split is unchanged.
func encodeSettings(settings Settings, stored []byte) ([]byte, error) {
	var previous struct {
		Settings
		Split   jsontext.Value            `json:"split"`
		Unknown map[string]jsontext.Value `json:",embed"`
	}
	if err := unmarshalSettings(stored, &previous); err != nil {
		return nil, err
	}
	fields := previous.Unknown         // a map, so that the members are written in sorted order
	known, _ := json.Marshal(settings) // normalized settings always encode
	if err := json.Unmarshal(known, &fields); err != nil {
		return nil, err
	}
	if encodesSplit(previous.Split, settings.Split) {
		fields["split"] = previous.Split
	}
	data, err := json.Marshal(fields)
	if err != nil {
		return nil, err
	}
	return data, validateSize(data, maxSettingsBytes)
}

func encodesSplit(data []byte, expected []SplitTarget) bool {
	var split []SplitTarget
	if err := json.Unmarshal(data, &split); err != nil {
		return false
	}
	split, _ = normalizeSplit(split)
	return split != nil && reflect.DeepEqual(split, expected)
}

// unmarshalSettings leaves doc unchanged if data is blank.
func unmarshalSettings[T any](data []byte, doc *T) error {
	if err := validateSize(data, maxSettingsBytes); err != nil {
		return err
	}
	data = bytes.TrimSpace(bom.Trim(data))
	if len(data) == 0 {
		return nil
	}
	if data[0] != '{' {
		return fmt.Errorf("%.40q is not a JSON object", data)
	}
	// Stored documents may have duplicate members and names in any case, which only the v1 options accept.
	return jsonv2.Unmarshal(data, doc, json.DefaultOptionsV1())
}
