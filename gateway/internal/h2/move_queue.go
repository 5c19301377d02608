package h2

import (
	"github.com/usherlb/usher/gateway/internal/netio"
	"github.com/usherlb/usher/gateway/internal/stream"
)

// MoveQueue is SendData for all of source, without copying the bytes that must stay queued. It leaves
// source unchanged unless target is a downstream HTTP/2 stream that has nothing queued.
func MoveQueue(target stream.Stream, source *netio.Queue) (sentBytes int) {
	s, ok := target.(*codecStream)
	if !ok || s.c.upstream != nil {
		return 0
	}
	s.c.out.Lock()
	defer s.c.out.Unlock()
	if s.closed || s.sendState != sendOpen || s.queue.Len() > 0 {
		return 0
	}
	s.queue, *source = *source, s.queue
	for s.queue.Len() > 0 {
		n := s.writeData(s.queue.Front(), false)
		if n == 0 {
			break
		}
		s.queue.Pop(s.c.manager, n)
		sentBytes += n
	}
	s.scheduleWrite()
	return sentBytes
}
