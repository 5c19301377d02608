package coord

import (
	"encoding"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
)

// decodeConfig returns a copy of into with values in its fields. If keys match no field, it returns
// that copy together with an error that wraps ErrUnknownKey. Errors leave out the values, which may be secret.
func decodeConfig[T any](path string, values map[string]string, into T) (*T, error) {
	target := reflect.ValueOf(&into).Elem()
	if target.Kind() != reflect.Struct {
		return nil, fmt.Errorf("coord: config %s: %s is not a struct", path, target.Type())
	}
	fields, unknownKeys := matchKeys(target.Type(), slices.Sorted(maps.Keys(values)))
	for _, field := range fields {
		if err := setField(target, field, values); err != nil {
			return nil, fmt.Errorf("coord: config %s: %w", path, err)
		}
	}
	if v, ok := any(&into).(interface{ Validate() error }); ok {
		if err := v.Validate(); err != nil {
			return nil, fmt.Errorf("coord: config %s: %w", path, err)
		}
	}
	if len(unknownKeys) > 0 {
		return &into, fmt.Errorf("coord: config %s: %w the keys %q in %s", path, ErrUnknownKey, unknownKeys, target.Type())
	}
	return &into, nil
}

// setField parses the values of the field's keys, if it has any, into its part of target.
func setField(target reflect.Value, field *configField, values map[string]string) error {
	switch {
	case len(field.keys) > 1:
		return fmt.Errorf("keys %q name the same field, %s", field.keys, field.name)
	case len(field.keys) == 1:
		value := getWritableField(target, field.index)
		value.SetZero() // a map or slice is shared with the defaults
		return parseKey(value, field.keys[0], values)
	case len(field.entryKeys) > 0:
		entries := reflect.MakeMap(field.typ)
		for _, key := range slices.Sorted(maps.Keys(field.entryKeys)) {
			name := reflect.ValueOf(field.entryKeys[key]).Convert(field.typ.Key())
			if entries.MapIndex(name).IsValid() {
				return fmt.Errorf("two keys name the entry %q of %s", name, field.name)
			}
			entry := reflect.New(field.typ.Elem()).Elem()
			if err := parseKey(entry, key, values); err != nil {
				return err
			}
			entries.SetMapIndex(name, entry)
		}
		getWritableField(target, field.index).Set(entries)
	}
	return nil
}

// getWritableField is FieldByIndex that copies each struct behind a pointer, which the defaults share.
func getWritableField(value reflect.Value, index []int) reflect.Value {
	for _, i := range index {
		if value.Kind() == reflect.Pointer {
			clone := reflect.New(value.Type().Elem())
			if !value.IsNil() {
				clone.Elem().Set(value.Elem())
			}
			value.Set(clone)
			value = clone.Elem()
		}
		value = value.Field(i)
	}
	return value
}

func parseKey(into reflect.Value, key string, values map[string]string) error {
	isParsed := parseInto(into, values[key])
	if !isParsed {
		return fmt.Errorf("the value of %q is not a valid %s", key, into.Type())
	}
	return nil
}

func parseInto(field reflect.Value, raw string) (ok bool) {
	text := strings.TrimSpace(raw)
	var err error
	switch target := field.Addr().Interface().(type) {
	case encoding.TextUnmarshaler:
		return target.UnmarshalText([]byte(text)) == nil
	case *time.Duration:
		*target, err = time.ParseDuration(text)
		return err == nil
	}
	switch {
	case field.Kind() == reflect.Pointer:
		field.Set(reflect.New(field.Type().Elem()))
		return parseInto(field.Elem(), raw)
	case field.Kind() == reflect.String:
		field.SetString(raw)
	case field.Kind() == reflect.Bool:
		var b bool
		b, err = strconv.ParseBool(strings.ToLower(text))
		field.SetBool(b)
	case field.CanInt():
		var n int64
		n, err = strconv.ParseInt(text, 10, field.Type().Bits())
		field.SetInt(n)
	case field.CanUint():
		var n uint64
		n, err = strconv.ParseUint(text, 10, field.Type().Bits())
		field.SetUint(n)
	case field.CanFloat():
		var f float64
		f, err = strconv.ParseFloat(text, field.Type().Bits())
		if math.IsNaN(f) {
			return false // NaN would pass every range check.
		}
		field.SetFloat(f)
	default:
		err = json.Unmarshal([]byte(text), field.Addr().Interface())
	}
	return err == nil
}
