package gateway_test

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"testing"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/usherlb/usher/internal/testutil"
)

// The clients and backends in this file do not allocate per request.

var (
	rawHTTP1Request  = []byte("GET /orders/42 HTTP/1.1\r\nHost: shop.test\r\nUser-Agent: benchmark\r\nAccept: */*\r\n\r\n")
	rawHTTP1Response = []byte("HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 2\r\n\r\nok")

	// rawGRPCMessage is a length-prefixed message of 100 bytes, which the backend echoes.
	rawGRPCMessage     = append([]byte{0, 0, 0, 0, 100}, newPayload(100).Body...)
	grpcRequestHeaders = [][2]string{
		{":method", "POST"}, {":scheme", "http"}, {":path", testRoute + "UnaryCall"}, {":authority", "shop.test"},
		{"content-type", "application/grpc"}, {"user-agent", "benchmark"}, {"te", "trailers"},
	}
	grpcResponseHeaders       = [][2]string{{":status", "200"}, {"content-type", "application/grpc"}}
	grpcOKTrailers            = [][2]string{{"grpc-status", "0"}}
	grpcUnimplementedTrailers = [][2]string{{"grpc-status", "12"}}
)

// dialWithoutDeadline returns a connection that can outlast testutil.Timeout, as a long benchmark does.
func dialWithoutDeadline(tb testing.TB, address string) net.Conn {
	conn := testutil.Must(net.Dial("tcp", address))
	tb.Cleanup(func() { _ = conn.Close() })
	return conn
}

// discardHTTP1Headers reads through the next empty line.
func discardHTTP1Headers(reader *bufio.Reader) error {
	for {
		line, err := reader.ReadSlice('\n')
		if err != nil || len(line) == len("\r\n") {
			return err
		}
	}
}

func startRawHTTP1Backend(tb testing.TB) (address string) {
	return startTCPServer(tb, func(conn net.Conn) {
		reader := bufio.NewReader(conn)
		for discardHTTP1Headers(reader) == nil {
			_, _ = conn.Write(rawHTTP1Response) // After an error, the next read fails too.
		}
	})
}

func dialRawHTTP1Client(tb testing.TB, address string) (roundTrip func()) {
	conn := dialWithoutDeadline(tb, address)
	reader, body := bufio.NewReader(conn), make([]byte, len("ok"))
	return func() {
		_, _ = conn.Write(rawHTTP1Request) // After an error, the read fails too.
		if err := discardHTTP1Headers(reader); err != nil {
			tb.Fatal(err)
		}
		if _, err := io.ReadFull(reader, body); err != nil || string(body) != "ok" {
			tb.Fatalf("the response body starts with %q (%v), expected \"ok\"", body, err)
		}
	}
}

// rawH2Conn is either end of an HTTP/2 connection. It does not decode the header blocks that it receives.
// Writes are buffered until the next read that blocks, which also reports their errors.
type rawH2Conn struct {
	buffers *bufio.ReadWriter
	framer  *http2.Framer // for writing only, because Framer.ReadFrame allocates
	encoder *hpack.Encoder
	block   bytes.Buffer
	input   [16 << 10]byte
	// consumedWindow is the number of DATA bytes received since the last connection-level WINDOW_UPDATE.
	consumedWindow uint32
}

func newRawH2Conn(conn net.Conn) *rawH2Conn {
	c := &rawH2Conn{buffers: bufio.NewReadWriter(bufio.NewReader(conn), bufio.NewWriter(conn))}
	c.framer, c.encoder = http2.NewFramer(c.buffers, nil), hpack.NewEncoder(&c.block)
	_ = c.framer.WriteSettings()
	return c
}

func (c *rawH2Conn) writeHeaders(streamID uint32, fields [][2]string, endStream bool) {
	c.block.Reset()
	for _, field := range fields {
		_ = c.encoder.WriteField(hpack.HeaderField{Name: field[0], Value: field[1]})
	}
	_ = c.framer.WriteHeaders(http2.HeadersFrameParam{StreamID: streamID, BlockFragment: c.block.Bytes(), EndHeaders: true, EndStream: endStream})
}

// readInput returns the next size bytes, which are valid until the next read.
func (c *rawH2Conn) readInput(size int) ([]byte, error) {
	if c.buffers.Reader.Buffered() < size {
		if err := c.buffers.Flush(); err != nil {
			return nil, err
		}
	}
	_, err := io.ReadFull(c.buffers, c.input[:size])
	return c.input[:size], err
}

// readFrame returns the next frame. It acknowledges SETTINGS and PING, and replenishes the connection's window.
func (c *rawH2Conn) readFrame() (header http2.FrameHeader, payload []byte, err error) {
	encoded, err := c.readInput(9)
	if err != nil {
		return header, nil, err
	}
	header = http2.FrameHeader{
		Length: binary.BigEndian.Uint32(encoded) >> 8, Type: http2.FrameType(encoded[3]),
		Flags: http2.Flags(encoded[4]), StreamID: binary.BigEndian.Uint32(encoded[5:]),
	}
	payload, err = c.readInput(int(header.Length))
	switch {
	case err != nil:
	case header.Type == http2.FrameSettings && !header.Flags.Has(http2.FlagSettingsAck):
		err = c.framer.WriteSettingsAck()
	case header.Type == http2.FramePing && !header.Flags.Has(http2.FlagPingAck):
		err = c.framer.WriteRawFrame(http2.FramePing, http2.FlagPingAck, 0, payload)
	case header.Type == http2.FrameData:
		c.consumedWindow += header.Length
		if c.consumedWindow >= 32<<10 {
			err = c.framer.WriteWindowUpdate(0, c.consumedWindow)
			c.consumedWindow = 0
		}
	}
	return header, payload, err
}

// startRawGRPCBackend echoes rawGRPCMessage. Other messages, such as the gateway's health check, get UNIMPLEMENTED.
func startRawGRPCBackend(tb testing.TB) (address string) {
	return startTCPServer(tb, func(conn net.Conn) {
		readText(conn, len(http2.ClientPreface))
		c := newRawH2Conn(conn)
		for header, payload, err := c.readFrame(); err == nil; header, payload, err = c.readFrame() {
			if header.Type != http2.FrameData || len(payload) == 0 {
				continue
			}
			c.writeHeaders(header.StreamID, grpcResponseHeaders, false)
			trailers := grpcUnimplementedTrailers
			if bytes.Equal(payload, rawGRPCMessage) {
				_ = c.framer.WriteData(header.StreamID, false, payload)
				trailers = grpcOKTrailers
			}
			c.writeHeaders(header.StreamID, trailers, true)
		}
	})
}

func dialRawGRPCClient(tb testing.TB, address string) (roundTrip func()) {
	conn := dialWithoutDeadline(tb, address)
	testutil.Must(io.WriteString(conn, http2.ClientPreface))
	c, streamID := newRawH2Conn(conn), uint32(1)
	return func() {
		c.writeHeaders(streamID, grpcRequestHeaders, false)
		_ = c.framer.WriteData(streamID, true, rawGRPCMessage)
		receivedBytes := 0
		for hasEnded := false; !hasEnded; {
			header, payload, err := c.readFrame()
			if err != nil || header.Type == http2.FrameRSTStream || header.Type == http2.FrameGoAway {
				tb.Fatalf("stream %d: frame %v, error %v", streamID, header, err)
			}
			if header.Type == http2.FrameData {
				receivedBytes += len(payload)
			}
			hasEnded = header.Type == http2.FrameHeaders && header.Flags.Has(http2.FlagHeadersEndStream)
		}
		if receivedBytes != len(rawGRPCMessage) {
			tb.Fatalf("stream %d: the response has %d bytes, expected %d", streamID, receivedBytes, len(rawGRPCMessage))
		}
		streamID += 2
	}
}
