package h2

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/http2/hpack"
)

func TestEncoderRoundTripsThroughHPACKDecoder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	e := encoder{maxSize: tableSize, lastAddedID: math.MaxUint32 - 500, lastEvictedID: math.MaxUint32 - 500}
	d := hpack.NewDecoder(tableSize, nil)
	for range 5000 {
		if random.IntN(100) == 0 {
			limit := []uint32{0, 40, 200, 4096, 1 << 20}[random.IntN(5)]
			e.setLimit(limit)
			d.SetAllowedMaxDynamicTableSize(limit)
		}
		var expected []hpack.HeaderField
		bound := entryOverhead
		b := e.beginBlock(nil)
		for range random.IntN(20) {
			f := hpack.HeaderField{
				Name:      fmt.Sprint("name", random.IntN(30)),
				Value:     strings.Repeat(fmt.Sprint(random.IntN(4)), []int{0, 1, 3, 127, 3000}[random.IntN(5)]),
				Sensitive: random.IntN(20) == 0,
			}
			expected, bound = append(expected, f), bound+int(f.Size())
			b = e.appendField(b, f.Name, f.Value, f.Sensitive)
		}
		if actual, err := d.DecodeFull(b); err != nil || !slices.Equal(actual, expected) || len(b) > bound {
			t.Fatalf("decoded %v (%v) from %d bytes, expected %v", actual, err, len(b), expected)
		}
	}
}

func TestUniqueValuesDoNotEvictRepeatedFields(t *testing.T) {
	e := encoder{maxSize: tableSize}
	const blocks, repeated = 2000, 10
	total := 0
	for i := range blocks {
		e.appendField(nil, "x-request-id", fmt.Sprintf("%032d", i), false)
		for j := range repeated {
			total += len(e.appendField(nil, fmt.Sprint("name", j), "a value that every request has", false))
		}
	}
	// Three names can share a pair of slots, so allow for one that is never found.
	if bytesPerField := total / blocks / repeated; bytesPerField > 12 {
		t.Errorf("a repeated field takes %d bytes", bytesPerField)
	}
}
