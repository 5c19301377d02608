package coord

import (
	"cmp"
	"encoding"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// configField is a field of a settings struct, at any depth, and the keys that set it.
type configField struct {
	name  string // joined to those of the enclosing fields by dots
	index []int  // as in reflect.Value.FieldByIndex
	typ   reflect.Type
	keys  []string // the keys that set the whole field
	// entryKeys set single entries of a map. It maps each key to the entry's name.
	entryKeys map[string]string
}

var keySeparatorRemover = strings.NewReplacer("_", "", "-", "", ".", "", " ", "")

// normalizeKey maps max_retries, MAX-RETRIES and MaxRetries to one form.
func normalizeKey(key string) string { return strings.ToLower(keySeparatorRemover.Replace(key)) }

// matchKeys assigns keys to the fields of structType, outer fields first. A key that differs from
// a field's name only in letter case takes precedence over one that also differs in separators.
func matchKeys(structType reflect.Type, keys []string) (fields []*configField, unknownKeys []string) {
	normalizedKeys := make([]string, len(keys))
	for i, key := range keys {
		normalizedKeys[i] = normalizeKey(key)
	}
	fields = listFields(&configField{typ: structType}, normalizedKeys)
	for _, normalize := range []func(string) string{strings.ToLower, normalizeKey} {
		keysByName := map[string][]string{}
		for _, key := range keys {
			keysByName[normalize(key)] = append(keysByName[normalize(key)], key)
		}
		unmatched := maps.Clone(keysByName)
		for _, field := range fields {
			if len(field.keys) == 0 {
				field.keys = keysByName[normalize(field.name)]
				delete(unmatched, normalize(field.name))
			}
		}
		keys = slices.Concat(slices.Collect(maps.Values(unmatched))...)
		slices.Sort(keys)
	}
	for _, key := range keys {
		if !matchMapEntry(fields, key) {
			unknownKeys = append(unknownKeys, key)
		}
	}
	return fields, unknownKeys
}

// listFields returns the fields below parent. It descends only into a struct
// whose name starts one of normalizedKeys, which ends the recursion of a recursive type.
func listFields(parent *configField, normalizedKeys []string) []*configField {
	var fields []*configField
	for member := range getBaseType(parent.typ).Fields() {
		tag := member.Tag.Get("config")
		if tag == "-" {
			continue
		}
		name := strings.TrimPrefix(parent.name+"."+cmp.Or(tag, member.Name), ".")
		field := &configField{name: name, index: slices.Concat(parent.index, member.Index), typ: member.Type}
		if member.IsExported() {
			fields = append(fields, field)
		}
		prefix := normalizeKey(name)
		hasNestedKey := slices.ContainsFunc(normalizedKeys, func(key string) bool { return key != prefix && strings.HasPrefix(key, prefix) })
		switch {
		case !isNestedStruct(member.Type):
		case member.Anonymous && tag == "" && member.Type.Kind() == reflect.Struct:
			embedded := &configField{name: parent.name, index: field.index, typ: member.Type}
			fields = append(fields, listFields(embedded, normalizedKeys)...)
		case member.IsExported() && hasNestedKey && prefix != normalizeKey(parent.name):
			fields = append(fields, listFields(field, normalizedKeys)...)
		}
	}
	return fields
}

// matchMapEntry assigns a key such as "limits.free" to the entry "free" of the map field Limits, if there is one.
func matchMapEntry(fields []*configField, key string) (isMatched bool) {
	for i := range len(key) {
		if key[i] != '.' {
			continue
		}
		name := normalizeKey(key[:i])
		for _, field := range fields {
			if field.acceptsEntries() && normalizeKey(field.name) == name {
				if field.entryKeys == nil {
					field.entryKeys = map[string]string{}
				}
				field.entryKeys[key] = key[i+1:]
				return true
			}
		}
	}
	return false
}

// acceptsEntries reports whether f is a map from strings to single values that no key sets as a whole.
func (f *configField) acceptsEntries() bool {
	if len(f.keys) > 0 || f.typ.Kind() != reflect.Map || f.typ.Key().Kind() != reflect.String {
		return false
	}
	return !isNestedStruct(f.typ.Elem()) && f.typ.Elem().Kind() != reflect.Map
}

// isNestedStruct reports whether t is a struct, or a pointer to one, that is not parsed from text.
func isNestedStruct(t reflect.Type) bool {
	t = getBaseType(t)
	return t.Kind() == reflect.Struct && !reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

func getBaseType(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}
