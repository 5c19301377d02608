// Package wire holds the parts of ZooKeeper's client protocol that the client, the
// embedded server and the test proxy share: framing, the primitive types of its
// "jute" encoding, operation codes, the handshake and the rules for paths.
package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// ErrMalformed reports a record that ends early or declares an impossible length.
var ErrMalformed = errors.New("malformed ZooKeeper record")

// ErrTooLarge reports a frame that is longer than the reader accepts.
var ErrTooLarge = errors.New("ZooKeeper packet too large")

// ReadFrame reads one length-prefixed frame and returns its body.
func ReadFrame(r io.Reader, limit uint32) ([]byte, error) {
	var prefix [4]byte
	if _, err := io.ReadFull(r, prefix[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(prefix[:])
	if size > limit {
		return nil, fmt.Errorf("%w: %d bytes, the limit is %d", ErrTooLarge, size, limit)
	}
	body := make([]byte, size)
	_, err := io.ReadFull(r, body)
	return body, err
}

// Record is an encoded record. Like append, each method returns the longer record.
type Record []byte

// Int32 appends v.
func (r Record) Int32(v int32) Record { return binary.BigEndian.AppendUint32(r, uint32(v)) }

// Int64 appends v.
func (r Record) Int64(v int64) Record { return binary.BigEndian.AppendUint64(r, uint64(v)) }

// Bool appends v.
func (r Record) Bool(v bool) Record {
	if v {
		return append(r, 1)
	}
	return append(r, 0)
}

// Text appends s.
func (r Record) Text(s string) Record { return append(r.Int32(int32(len(s))), s...) }

// Buffer appends b. The protocol distinguishes a nil buffer from an empty one.
func (r Record) Buffer(b []byte) Record {
	if b == nil {
		return r.Int32(-1)
	}
	return append(r.Int32(int32(len(b))), b...)
}

// Frame returns the record with its length prefix, ready to send.
func (r Record) Frame() []byte { return append(Record{}.Int32(int32(len(r))), r...) }

// Decoder reads the fields of a record. After the first failure every field is
// zero, so a caller checks Err once, at the end.
type Decoder struct {
	rest []byte
	err  error
}

// NewDecoder returns a decoder of record. No decoded value aliases record.
func NewDecoder(record []byte) *Decoder { return &Decoder{rest: record} }

// Err returns ErrMalformed if any field could not be read.
func (d *Decoder) Err() error { return d.err }

func (d *Decoder) take(n int) ([]byte, bool) {
	if d.err != nil || n < 0 || n > len(d.rest) {
		d.err = ErrMalformed
		return nil, false
	}
	field := d.rest[:n]
	d.rest = d.rest[n:]
	return field, true
}

// Int32 reads an int.
func (d *Decoder) Int32() int32 {
	b, ok := d.take(4)
	if ok {
		return int32(binary.BigEndian.Uint32(b))
	}
	return 0
}

// Int64 reads a long.
func (d *Decoder) Int64() int64 {
	b, ok := d.take(8)
	if ok {
		return int64(binary.BigEndian.Uint64(b))
	}
	return 0
}

// Bool reads a boolean.
func (d *Decoder) Bool() bool {
	b, ok := d.take(1)
	return ok && b[0] != 0
}

// Buffer reads a buffer, which may be nil.
func (d *Decoder) Buffer() []byte { return bytes.Clone(d.takeLengthPrefixed()) }

// Text reads a string. A null string is empty.
func (d *Decoder) Text() string { return string(d.takeLengthPrefixed()) }

func (d *Decoder) takeLengthPrefixed() []byte {
	n := d.Int32()
	if n == -1 {
		return nil
	}
	b, _ := d.take(int(n))
	return b
}

// Vector reads a vector whose elements are read by element. Memory grows with
// the elements that are present, never with the declared count.
func Vector[T any](d *Decoder, element func(*Decoder) T) []T {
	var items []T
	for n := d.Int32(); n > 0 && d.err == nil; n-- {
		items = append(items, element(d))
	}
	return items
}
