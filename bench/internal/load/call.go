package load

import (
	"bytes"
	"errors"
	"fmt"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// call is one gRPC call. A unary call is a stream whose first message is its last.
type call struct {
	id            uint32
	openedAt      time.Time
	sendWindow    int
	pendingUpdate int

	queuedAt      []time.Time // when each message that awaits its echo was queued
	unsentBytes   int         // bytes of queued messages
	closing       bool        // no more messages will be queued
	receivedBytes int         // bytes of the echo that is arriving
}

func (c *conn) startCall() {
	call := &call{id: c.nextID, openedAt: c.now, sendWindow: c.streamWindow}
	c.nextID += 2
	c.calls[call.id] = call

	scheme := "http"
	if c.shape.TLS {
		scheme = "https"
	}
	c.block.Reset()
	c.encodeFields([]hpack.HeaderField{
		{Name: ":method", Value: "POST"},
		{Name: ":scheme", Value: scheme},
		{Name: ":path", Value: c.path},
		{Name: ":authority", Value: c.address},
		{Name: "content-type", Value: "application/grpc"},
		{Name: "te", Value: "trailers"},
	})
	if c.shape.Metadata {
		changing := newChangingMetadata()
		c.encodeFields(constantMetadata)
		c.encodeFields(changing[:])
	} else if c.shape.Traced {
		c.encodeFields([]hpack.HeaderField{newTraceparent()})
	}
	_ = c.framer.WriteHeaders(http2.HeadersFrameParam{StreamID: call.id, BlockFragment: c.block.Bytes(), EndHeaders: true})
	for range max(c.shape.Pipeline, 1) {
		c.queueMessage(call)
	}
}

func (c *conn) encodeFields(fields []hpack.HeaderField) {
	for _, field := range fields {
		_ = c.encoder.WriteField(field) // A bytes.Buffer does not fail.
	}
}

func (c *conn) queueMessage(call *call) {
	if call.closing {
		return
	}
	call.closing = c.shape.Pipeline == 0 || !c.now.Before(c.endTime)
	call.queuedAt = append(call.queuedAt, c.now)
	call.unsentBytes += len(c.message)
	c.sendQueued(call)
}

// sendQueued writes as much of the queued messages as the windows allow. No frame spans two messages.
func (c *conn) sendQueued(call *call) {
	for call.unsentBytes > 0 {
		rest := (call.unsentBytes-1)%len(c.message) + 1
		n := min(rest, maxFrameSize, call.sendWindow, c.sendWindow)
		if n <= 0 {
			return
		}
		call.unsentBytes -= n
		call.sendWindow -= n
		c.sendWindow -= n
		_ = c.framer.WriteData(call.id, call.closing && call.unsentBytes == 0, c.message[len(c.message)-rest:][:n])
	}
}

func (c *conn) receiveData(call *call, f *http2.DataFrame) error {
	for data := f.Data(); len(data) > 0; {
		n := min(len(data), len(c.message)-call.receivedBytes)
		if len(call.queuedAt) == 0 || !bytes.Equal(data[:n], c.message[call.receivedBytes:][:n]) {
			return errors.New("the reply differs from the request")
		}
		data = data[n:]
		call.receivedBytes += n
		if call.receivedBytes == len(c.message) {
			call.receivedBytes = 0
			if c.shape.Pipeline > 0 {
				c.latencies = append(c.latencies, c.now.Sub(call.queuedAt[0]))
			}
			call.queuedAt = call.queuedAt[1:]
			c.queueMessage(call)
		}
	}
	if f.StreamEnded() {
		return errors.New("the reply has no trailers")
	}
	return nil
}

func (c *conn) receiveHeaders(call *call, f *http2.MetaHeadersFrame) error {
	if status := f.PseudoValue("status"); status != "" && status != "200" {
		return fmt.Errorf("HTTP status %s", status)
	}
	if !f.StreamEnded() {
		return nil
	}
	var status, message string
	for _, field := range f.RegularFields() {
		switch field.Name {
		case "grpc-status":
			status = field.Value
		case "grpc-message":
			message = field.Value
		}
	}
	if status != "0" {
		return fmt.Errorf("grpc-status %q: %s", status, message)
	}
	if len(call.queuedAt) > 0 {
		return fmt.Errorf("the call ended with %d messages unanswered", len(call.queuedAt))
	}
	if c.shape.Pipeline == 0 {
		c.latencies = append(c.latencies, c.now.Sub(call.openedAt))
	}
	delete(c.calls, call.id)
	if c.now.Before(c.endTime) {
		c.startCall()
	}
	return nil
}
