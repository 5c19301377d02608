package netio

import (
	"math/bits"
	"sync"
)

const (
	minBufferShift = 12
	maxBufferShift = 19
	// smallBufferBytes is the size that every connection may use without a charge to the budget.
	smallBufferBytes = 1 << minBufferShift
)

// buffer is pooled memory whose capacity is a power of two.
type buffer struct{ data []byte }

var bufferPools [maxBufferShift - minBufferShift + 1]sync.Pool

func getSizeClass(size int) int {
	return max(bits.Len(uint(max(size, 1)-1)), minBufferShift) - minBufferShift
}

// newBuffer returns an empty buffer with a capacity of at least size bytes.
func newBuffer(size int) *buffer {
	class := getSizeClass(size)
	if class < len(bufferPools) {
		if buf, ok := bufferPools[class].Get().(*buffer); ok {
			return buf
		}
	}
	return &buffer{data: make([]byte, 0, smallBufferBytes<<class)}
}

func (buf *buffer) free() {
	if class := getSizeClass(cap(buf.data)); class < len(bufferPools) {
		buf.data = buf.data[:0]
		bufferPools[class].Put(buf)
	}
}
