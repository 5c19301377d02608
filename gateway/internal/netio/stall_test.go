package netio

import (
	"slices"
	"testing"
	"time"
)

type stalledConn struct {
	Conn
	stalls []Stall
}

func (c *stalledConn) AppendStalls(_ time.Duration, stalls []Stall) []Stall {
	return append(stalls, c.stalls...)
}

func TestResetStalledStreamsResetsTheMinimum(t *testing.T) {
	const now, grace, unit = 100, 10, 1 << 20
	type stalledBuffers struct{ since, units int }
	for name, c := range map[string]struct {
		buffers []stalledBuffers
		aborted []int
	}{
		"within the budget":     {[]stalledBuffers{{1, 7}}, nil},
		"longest stalled first": {[]stalledBuffers{{3, 3}, {1, 3}, {4, 3}, {2, 3}}, []int{1, 3}},
		"slow is not stalled":   {[]stalledBuffers{{99, 8}, {1, 1}}, []int{1}},
		"slow, over the budget": {[]stalledBuffers{{99, 4}, {97, 4}, {98, 4}}, []int{1, 2}},
	} {
		manager, conn := &ConnManager{Limits: Limits{MaxBufferBytes: 10 * unit}}, &stalledConn{}
		var aborted []int
		for i, h := range c.buffers {
			manager.AddBytes(h.units * unit)
			// As with a real connection, Abort does not release the memory synchronously.
			conn.stalls = append(conn.stalls, Stall{Since: time.Duration(h.since), Bytes: h.units * unit, Abort: func() { aborted = append(aborted, i) }})
		}
		manager.resetStalledStreams([]Conn{conn}, now, grace)
		if !slices.Equal(aborted, c.aborted) {
			t.Errorf("%s: aborted %v, expected %v", name, aborted, c.aborted)
		}
	}
}

func TestIdleTimeIsNotAStall(t *testing.T) {
	var w WriteBuffer
	w.Init(new(ConnManager))
	w.GetStall(1)
	_, _ = w.Write([]byte("x"))
	w.GetStall(50)
	if stalledBytes, since := w.GetStall(60); stalledBytes != 1 || since != 50 {
		t.Errorf("%d bytes since %d, expected 1 since 50", stalledBytes, since)
	}
}
