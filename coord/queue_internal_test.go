package coord

import (
	"math"
	"testing"

	"github.com/usherlb/usher/zoo"
)

func TestQueueStopsBeforeSequenceNumbersRunOut(t *testing.T) {
	for created, ok := range map[int64]bool{5: true, 1 << 30: true, 2_000_000_000: true, math.MaxInt32 - 1: false, math.MaxInt32: false} {
		stat := zoo.Stat{NumChildren: 3, Cversion: int32(2*created - 3)}
		if err := checkCapacity(stat, 10); (err == nil) != ok {
			t.Errorf("after %d creations: %v", created, err)
		}
	}
}

func TestIDsNeverWrapOrDecrease(t *testing.T) {
	var last int64
	for _, zxid := range []int64{1, math.MaxInt32, math.MaxInt32 + 1, 1<<32 + 1, 500_000 << 32} {
		id, err := getFirstID(zxid, zxid-1)
		if err != nil || id < last+idsPerWrite {
			t.Errorf("transaction %#x gave %d after %d: %v", zxid, id, last, err)
		}
		last = id
	}
	for _, c := range [][2]int64{{1 << 51, 1}, {7, 7}, {3, 7}} {
		if id, err := getFirstID(c[0], c[1]); err == nil {
			t.Errorf("transaction %#x after %#x gave %d", c[0], c[1], id)
		}
	}
}
