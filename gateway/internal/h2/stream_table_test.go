package h2

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestStreamTableAgreesWithAMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var table streamTable
	expected := map[uint32]*codecStream{}
	for id := uint32(1); id < 20_000; id += 2 * uint32(1+random.IntN(4)) {
		expected[id] = &codecStream{id: id}
		table.add(expected[id])
		for s := range table.all {
			if random.IntN(50) == 0 {
				table.remove(s)
				table.remove(s)
				delete(expected, s.id)
			}
		}
		for queriedID := id - min(id, 300); queriedID <= id+2; queriedID++ {
			if table.get(queriedID) != expected[queriedID] {
				t.Fatalf("after stream %d, get(%d) = %p, expected %p", id, queriedID, table.get(queriedID), expected[queriedID])
			}
		}
		if listedCount := len(slices.Collect(table.all)); table.count != len(expected) || listedCount != len(expected) {
			t.Fatalf("after stream %d, count = %d and all yields %d, expected %d", id, table.count, listedCount, len(expected))
		}
	}
}
