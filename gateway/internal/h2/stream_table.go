package h2

import "slices"

// streamTable holds a connection's open streams by id. Their ids are nearly consecutive, so a
// direct-mapped array holds almost all, at a fraction of a map's cost. The zero value is empty.
type streamTable struct {
	slots    []*codecStream          // its length is 0 or a power of two
	overflow map[uint32]*codecStream // the streams whose slot is taken
	count    int
}

// getSlot divides id by two, because only odd ids are used. The table must have slots.
func (t *streamTable) getSlot(id uint32) **codecStream { return &t.slots[int(id/2)&(len(t.slots)-1)] }

// get returns nil if the stream is not open.
func (t *streamTable) get(id uint32) *codecStream {
	if t.count == 0 {
		return nil
	}
	if s := *t.getSlot(id); s != nil && s.id == id {
		return s
	}
	return t.overflow[id]
}

// add inserts s, whose id must be new. It must not be called during all.
func (t *streamTable) add(s *codecStream) {
	if 2*t.count >= len(t.slots) {
		streams := slices.Collect(t.all)
		t.slots, t.overflow = make([]*codecStream, max(2*len(t.slots), 2)), nil
		for _, existing := range streams {
			t.store(existing)
		}
	}
	t.store(s)
	t.count++
}

func (t *streamTable) store(s *codecStream) {
	if slot := t.getSlot(s.id); *slot == nil {
		*slot = s
		return
	}
	if t.overflow == nil {
		t.overflow = map[uint32]*codecStream{}
	}
	t.overflow[s.id] = s
}

// remove does nothing if s is not in the table. It may be called during all.
func (t *streamTable) remove(s *codecStream) {
	if t.get(s.id) != s {
		return
	}
	if slot := t.getSlot(s.id); *slot == s {
		*slot = nil
	} else {
		delete(t.overflow, s.id)
	}
	t.count--
}

// all yields the streams in no particular order.
func (t *streamTable) all(yield func(*codecStream) bool) {
	for _, s := range t.slots {
		if s != nil && !yield(s) {
			return
		}
	}
	for _, s := range t.overflow {
		if !yield(s) {
			return
		}
	}
}
