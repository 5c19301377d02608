// Package bom removes the UTF-8 byte order mark that some editors write.
package bom

const mark = "\ufeff"

// Trim returns text without a leading byte order mark.
func Trim[T string | []byte](text T) T {
	if len(text) >= len(mark) && string(text[:len(mark)]) == mark {
		return text[len(mark):]
	}
	return text
}
