// Package configimport parses the files that "usher config import" reads.
package configimport

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/usherlb/usher/internal/cli/yamldoc"
)

// Parse returns the keys and values in data, a YAML, JSON or .env file. name selects the format and
// prefixes errors. Values keep their source text, so 1.10 and 007 keep their digits.
func Parse(name string, data []byte) (map[string]string, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if isDotenv(name, data) {
		return parseDotenv(name, data)
	}
	doc, err := yamldoc.Decode(name, normalizeJSONEscapes(data), new(yaml.Node))
	switch {
	case err != nil:
		return nil, err
	case doc.Root == nil:
		return nil, fmt.Errorf("%s is empty; a file with no keys is written {}", name)
	case doc.Root.Kind != yaml.MappingNode:
		return nil, doc.WrapError(doc.Root.Line, errors.New(`write a line of "key: value" for each key, a JSON object, or a .env file of KEY=VALUE lines`))
	}
	return flattenYAML(doc)
}

var jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// normalizeJSONEscapes rewrites a JSON file's strings without the escapes that the YAML parser
// rejects: \/ and surrogate pairs. It preserves line numbers, and returns other data unchanged.
func normalizeJSONEscapes(data []byte) []byte {
	if !utf8.Valid(data) || !json.Valid(data) {
		return data
	}
	return jsonString.ReplaceAllFunc(data, func(quoted []byte) []byte {
		var text string
		_ = json.Unmarshal(quoted, &text) // json.Valid accepted it
		return []byte(strconv.Quote(text))
	})
}
