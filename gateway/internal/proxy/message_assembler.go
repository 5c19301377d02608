package proxy

import (
	"github.com/usherlb/usher/gateway/internal/grpcutil"
	"github.com/usherlb/usher/gateway/internal/h2"
	"github.com/usherlb/usher/gateway/internal/netio"
	"github.com/usherlb/usher/gateway/internal/stream"
)

const (
	// maxAssembledMessageBytes is gRPC's default limit on a received message. A larger one is forwarded without buffering.
	maxAssembledMessageBytes = 4 << 20
	// maxUnreleasedBytes is how much can be buffered without exhausting the upstream flow-control window, a quarter of which
	// may await a WINDOW_UPDATE. Releasing less in advance would grow the window of a client that does not read.
	maxUnreleasedBytes = stream.InitialWindow * 5 / 8
)

// messageAssembler buffers the incomplete last message of a gRPC response, so that the status of a local
// reply can follow a message boundary if the upstream fails. grpc-go reports trailers inside a
// message as INTERNAL, whatever their status, and retries the call after the only reset code that
// it reports as UNAVAILABLE.
type messageAssembler struct {
	partialMessage netio.Queue
	// advancedBytes is how much window has been returned to the upstream for bytes that are not yet flushed downstream.
	advancedBytes int

	// The position in the current message.
	prefix         [grpcutil.MessagePrefixBytes]byte
	prefixLength   int
	remainingBytes int64 // of the payload, once the prefix is complete
	isUnbuffered   bool  // the rest of the message is forwarded as it arrives
}

// endsAtMessageBoundary reports whether data, which starts at a message boundary, holds whole messages only.
func endsAtMessageBoundary(data []byte) bool {
	for len(data) >= grpcutil.MessagePrefixBytes {
		size := grpcutil.MessagePrefixBytes + int64(grpcutil.ParsePayloadLength(data))
		if size > int64(len(data)) {
			return false
		}
		data = data[size:]
	}
	return len(data) == 0
}

// scan advances over data, and returns the offset of the last message boundary in it, or 0.
func (m *messageAssembler) scan(data []byte) (boundary int) {
	for offset := 0; offset < len(data); {
		if m.prefixLength < grpcutil.MessagePrefixBytes {
			n := copy(m.prefix[m.prefixLength:], data[offset:])
			m.prefixLength += n
			offset += n
			if m.prefixLength < grpcutil.MessagePrefixBytes {
				break
			}
			m.remainingBytes = int64(grpcutil.ParsePayloadLength(m.prefix[:]))
			isMessage := m.prefix[0] <= 1 // the compression flag
			m.isUnbuffered = m.isUnbuffered || !isMessage || m.remainingBytes > maxAssembledMessageBytes
		}
		n := min(m.remainingBytes, int64(len(data)-offset))
		m.remainingBytes -= n
		offset += int(n)
		if m.remainingBytes == 0 {
			boundary, m.prefixLength, m.isUnbuffered = offset, 0, false
		}
	}
	return boundary
}

// adjustRelease returns the window to return to the upstream after flushedBytes were flushed downstream.
// If isDrained is true, nothing else is queued downstream, so no later flush can open the window for
// the rest of the buffered message. That message's bytes are then released in advance.
func (m *messageAssembler) adjustRelease(flushedBytes int, isDrained bool) int {
	advanced := max(m.advancedBytes-flushedBytes, 0)
	if isDrained && m.partialMessage.Len() > maxUnreleasedBytes {
		advanced = m.partialMessage.Len()
	}
	release := flushedBytes + advanced - m.advancedBytes
	m.advancedBytes = advanced
	return release
}

// forwardMessages forwards the messages that data completes and buffers the rest of data.
// It returns how many bytes were flushed immediately.
func (a *attempt) forwardMessages(data []byte, end bool) (flushedBytes int) {
	m, connManager := a.assembler, a.exchange.connManager()
	boundary := m.scan(data)
	if boundary < len(data) && connManager.AboveSoftLimit() {
		m.isUnbuffered = true
	}
	if m.isUnbuffered || end {
		boundary = len(data)
	}
	if boundary > 0 || end {
		flushedBytes = a.flushAssembler()
		flushedBytes += a.forwardData(data[:boundary], end)
	}
	if boundary < len(data) {
		m.partialMessage.Push(connManager, data[boundary:])
	}
	return flushedBytes
}

// flushAssembler forwards the buffered bytes, and returns how many were flushed immediately.
func (a *attempt) flushAssembler() (flushedBytes int) {
	if a.assembler == nil || a.assembler.partialMessage.Len() == 0 {
		return 0
	}
	partialMessage := &a.assembler.partialMessage
	bufferedBytes := partialMessage.Len()
	flushedBytes = h2.MoveQueue(a.exchange.downstream, partialMessage)
	a.unsentBytes += bufferedBytes - partialMessage.Len()
	for partialMessage.Len() > 0 {
		chunk := partialMessage.Front()
		flushedBytes += a.forwardData(chunk, false)
		partialMessage.Pop(a.exchange.connManager(), len(chunk))
	}
	return flushedBytes
}
