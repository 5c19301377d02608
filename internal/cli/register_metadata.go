package cli

import (
	"encoding/csv"
	"fmt"
	"regexp"
	"strings"
)

// nextPair matches the start of a key=value pair that follows a comma.
var nextPair = regexp.MustCompile(`^,"?[^,="]+=`)

// parseMetadata reads the values of --metadata. It keeps quotes within a value.
func parseMetadata(flagValues []string) (map[string]string, error) {
	metadata := map[string]string{}
	for _, text := range flagValues {
		for _, pair := range splitPairs(strings.TrimSpace(text)) {
			key, value, hasValue := strings.Cut(unquotePair(pair), "=")
			key = strings.TrimSpace(key)
			if !hasValue || key == "" {
				return nil, fmt.Errorf("--metadata %q is not key=value", pair)
			}
			metadata[key] = strings.TrimSpace(value)
		}
	}
	return metadata, nil
}

// splitPairs splits text at each comma that precedes another "key=" and is not between two quotes.
func splitPairs(text string) (pairs []string) {
	start := 0
	for i := 0; i < len(text); i++ {
		if text[i] == '"' {
			i += strings.IndexByte(text[i+1:], '"') + 1
		} else if nextPair.MatchString(text[i:]) {
			pairs = append(pairs, text[start:i])
			start = i + 1
		}
	}
	return append(pairs, text[start:])
}

// unquotePair decodes a pair that is quoted as a whole, as a CSV field.
func unquotePair(pair string) string {
	if !strings.HasPrefix(pair, `"`) {
		return pair
	}
	fields, err := csv.NewReader(strings.NewReader(pair)).Read()
	if err != nil || len(fields) != 1 {
		return pair
	}
	return fields[0]
}
