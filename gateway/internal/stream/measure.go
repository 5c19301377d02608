package stream

import "unsafe"

// MeasureFields returns the memory, in bytes, that a copy of fields keeps reachable.
func MeasureFields(fields []HeaderField) int {
	size := len(fields) * int(unsafe.Sizeof(HeaderField{}))
	for i := range fields {
		size += len(fields[i].Name) + len(fields[i].Value)
	}
	return size
}

// MeasureHeaders returns the memory, in bytes, that a copy of h keeps reachable.
func MeasureHeaders(h *Headers) int {
	return len(h.Method) + len(h.Scheme) + len(h.Authority) + len(h.Path) + MeasureFields(h.Fields)
}
