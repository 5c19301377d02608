package configimport

import (
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/usherlb/usher/internal/cli/input"
	"github.com/usherlb/usher/internal/cli/yamldoc"
)

// Aliases can make a small YAML file expand without limit.
const (
	maxImportDepth         = 32
	maxImportExpandedBytes = 2 * input.MaxBytes
	// importNodeBytes is the size counted for a node besides its text.
	importNodeBytes = 8
)

// yamlFlattener turns nested mappings into keys joined by dots.
type yamlFlattener struct {
	doc           *yamldoc.Document
	values        map[string]string
	expandedBytes int
}

type yamlEntry struct{ key, value *yaml.Node }

func flattenYAML(doc *yamldoc.Document) (map[string]string, error) {
	f := &yamlFlattener{doc: doc, values: map[string]string{}}
	return f.values, f.addMapping("", doc.Root, 0)
}

func (f *yamlFlattener) addMapping(prefix string, mapping *yaml.Node, depth int) error {
	entries, err := f.listEntries(mapping, depth)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		key := prefix + entry.key.Value
		f.expandedBytes += len(prefix)
		if entry.value.Kind == yaml.MappingNode && len(entry.value.Content) > 0 {
			err = f.addMapping(key+".", entry.value, depth+1)
		} else {
			err = f.addValue(key, entry, depth+1)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *yamlFlattener) addValue(key string, entry yamlEntry, depth int) error {
	_, isRepeated := f.values[key]
	switch {
	case isRepeated:
		return f.doc.WrapError(entry.key.Line, fmt.Errorf("%q is given twice", key))
	case entry.value.ShortTag() == "!!null":
		return f.doc.WrapError(entry.key.Line, fmt.Errorf(`%q has no value: write "" for an empty one, and put quotes around null or one that starts with #`, key))
	case entry.value.Kind == yaml.ScalarNode:
		f.values[key] = entry.value.Value
		return f.checkNode(entry.value, depth)
	}
	encoded, err := f.appendJSON(nil, entry.value, depth)
	f.values[key] = string(encoded)
	return err
}

// checkNode enforces the limits on expansion, and rejects a tag, which would be lost.
func (f *yamlFlattener) checkNode(node *yaml.Node, depth int) error {
	f.expandedBytes += len(node.Value) + importNodeBytes
	switch {
	case depth > maxImportDepth:
		return f.doc.WrapError(node.Line, fmt.Errorf("values are nested more than %d levels deep", maxImportDepth))
	case f.expandedBytes > maxImportExpandedBytes:
		return f.doc.WrapError(node.Line, fmt.Errorf("the values expand to more than %d MiB", maxImportExpandedBytes>>20))
	case node.Style&yaml.TaggedStyle != 0 && node.ShortTag() != "!!str":
		return f.doc.WrapError(node.Line, errors.New("a value starts with !: put it in quotes"))
	}
	return nil
}

// listEntries returns the entries of mapping with aliases resolved, then those that its merge keys (<<) add.
func (f *yamlFlattener) listEntries(mapping *yaml.Node, depth int) ([]yamlEntry, error) {
	if err := f.checkNode(mapping, depth); err != nil {
		return nil, err
	}
	var entries, mergedEntries []yamlEntry
	seenKeys := map[string]bool{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		key, value := pair[0], resolveAlias(pair[1])
		f.expandedBytes += len(key.Value) + importNodeBytes
		switch {
		case key.Kind != yaml.ScalarNode:
			return nil, f.doc.WrapError(key.Line, errors.New("a key must be plain text"))
		case key.ShortTag() == "!!merge" && value.Kind != yaml.ScalarNode:
			merged, err := f.listMergedEntries(value, depth+1)
			if err != nil {
				return nil, err
			}
			mergedEntries = append(mergedEntries, merged...)
		case seenKeys[key.Value]:
			return nil, f.doc.WrapError(key.Line, fmt.Errorf("%q is given twice", key.Value))
		default:
			seenKeys[key.Value] = true
			entries = append(entries, yamlEntry{key, value})
		}
	}
	for _, entry := range mergedEntries {
		if !seenKeys[entry.key.Value] {
			seenKeys[entry.key.Value] = true
			entries = append(entries, entry)
		}
	}
	return entries, nil
}

// listMergedEntries returns the entries of a merge key's value: a mapping, or a list of them.
func (f *yamlFlattener) listMergedEntries(value *yaml.Node, depth int) ([]yamlEntry, error) {
	sources := []*yaml.Node{value}
	if value.Kind == yaml.SequenceNode {
		sources = value.Content
	}
	var entries []yamlEntry
	for _, source := range sources {
		if resolveAlias(source).Kind != yaml.MappingNode {
			return nil, f.doc.WrapError(source.Line, errors.New("<< merges only mappings"))
		}
		merged, err := f.listEntries(resolveAlias(source), depth)
		if err != nil {
			return nil, err
		}
		entries = append(entries, merged...)
	}
	return entries, nil
}

// appendJSON encodes node. A number keeps its digits, and becomes a string if they are not a valid JSON number.
func (f *yamlFlattener) appendJSON(out []byte, node *yaml.Node, depth int) ([]byte, error) {
	if err := f.checkNode(node, depth); err != nil {
		return nil, err
	}
	switch tag := node.ShortTag(); {
	case node.Kind == yaml.SequenceNode:
		return f.appendJSONArray(out, node, depth)
	case node.Kind == yaml.MappingNode:
		return f.appendJSONObject(out, node, depth)
	case tag == "!!null":
		return append(out, "null"...), nil
	case tag == "!!bool":
		return append(out, strings.ToLower(node.Value)...), nil
	case (tag == "!!int" || tag == "!!float") && jsontext.Value(node.Value).IsValid():
		return append(out, node.Value...), nil
	default:
		return jsontext.AppendQuote(out, node.Value)
	}
}

func (f *yamlFlattener) appendJSONArray(out []byte, sequence *yaml.Node, depth int) (_ []byte, err error) {
	out = append(out, '[')
	for i, item := range sequence.Content {
		if i > 0 {
			out = append(out, ',')
		}
		out, err = f.appendJSON(out, resolveAlias(item), depth+1)
		if err != nil {
			return nil, err
		}
	}
	return append(out, ']'), nil
}

func (f *yamlFlattener) appendJSONObject(out []byte, mapping *yaml.Node, depth int) ([]byte, error) {
	entries, err := f.listEntries(mapping, depth)
	if err != nil {
		return nil, err
	}
	out = append(out, '{')
	for i, entry := range entries {
		if i > 0 {
			out = append(out, ',')
		}
		out, _ = jsontext.AppendQuote(out, entry.key.Value) // The parser yields valid UTF-8.
		out, err = f.appendJSON(append(out, ':'), entry.value, depth+1)
		if err != nil {
			return nil, err
		}
	}
	return append(out, '}'), nil
}

func resolveAlias(node *yaml.Node) *yaml.Node { return cmp.Or(node.Alias, node) }
