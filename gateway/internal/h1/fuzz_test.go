package h1

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/usherlb/usher/gateway/internal/netio"
	"github.com/usherlb/usher/gateway/internal/stream"
)

// recordingHandler is a stream.Handler that records a body and its trailers.
type recordingHandler struct {
	stream.Handler
	s              *codecStream
	body           []byte
	trailers       []stream.HeaderField
	remainingBytes int // bytes of input after the message
}

func (r *recordingHandler) OnData(p []byte, _ bool) {
	r.body = append(r.body, p...)
	r.s.ReleaseWindow(len(p))
}

func (r *recordingHandler) OnTrailers(fields []stream.HeaderField) { r.trailers = fields }

// decodeMessage reads one message from input, at once or byte by byte. It returns nil if the codec rejects it.
func decodeMessage(input []byte, byteByByte bool, role connRole, parse func(*message, []byte) *stream.StatusError) (*message, *recordingHandler) {
	c, unread := &conn{}, bytes.NewReader(input)
	c.init(&netio.ConnManager{Limits: netio.Limits{MaxBufferBytes: 1 << 30}}, role)
	var src io.Reader = unread
	if byteByByte {
		src = iotest.OneByteReader(src)
	}
	c.in = netio.NewReadBuffer(&c.manager.MemoryBudget, src, 0)
	defer c.in.Free()
	r := &recordingHandler{}
	r.s = &codecStream{c: c, handler: r}
	block, err := c.readBlock()
	if err != nil || len(block) == 0 {
		return nil, nil
	}
	if err := parse(&c.message, block); err != nil {
		return nil, nil
	}
	if err := c.readBody(r.s, c.message.framing, func() {}); err != nil {
		return nil, nil
	}
	r.remainingBytes = len(c.in.Bytes()) + unread.Len()
	return &c.message, r
}

// assertSameBody checks that net/http reads the same body, and leaves the same number of bytes after it.
func assertSameBody(t *testing.T, body io.Reader, in *bufio.Reader, decoded *recordingHandler, mayReject bool) {
	t.Helper()
	expectedBody, err := io.ReadAll(body)
	if err != nil && mayReject && bytes.HasPrefix(decoded.body, expectedBody) {
		return // net/http has its own limits on chunk lines and trailers.
	}
	rest, _ := io.ReadAll(in)
	if err != nil || !bytes.Equal(expectedBody, decoded.body) || len(rest) != decoded.remainingBytes {
		t.Fatalf("net/http read %q and left %d bytes (%v); we read %q and left %d", expectedBody, len(rest), err, decoded.body, decoded.remainingBytes)
	}
}

type captureConn struct {
	net.Conn
	bytes.Buffer
}

func (c *captureConn) Read([]byte) (int, error)    { return 0, io.EOF }
func (c *captureConn) Write(p []byte) (int, error) { return c.Buffer.Write(p) }
func (c *captureConn) SetDeadline(time.Time) error { return nil }

// encodeRequest returns the bytes that the codec writes upstream for a request.
func encodeRequest(t *testing.T, m *message, r *recordingHandler) *bytes.Buffer {
	manager, sent := &netio.ConnManager{Limits: netio.Limits{MaxBufferBytes: 1 << 30}}, &captureConn{}
	c := &upstreamConn{}
	c.init(manager, c)
	c.nc = sent
	s := c.openStream(&m.Headers, m.framing == 0, r)
	if m.framing != 0 {
		s.SendData(r.body, false)
		s.SendTrailers(r.trailers)
	}
	c.out.FlushAndClose()
	<-c.out.Start(sent, c.flushStream)
	if n := manager.BufferedBytes(); n != 0 {
		t.Fatalf("%d bytes stay charged: more was written than reserved", n)
	}
	return &sent.Buffer
}

func (r *recordingHandler) OnDataSent(int) {}

var seedSuffixes = []string{
	"\r\nnext",
	"Content-Length: 3\r\ncontent-length: 3\r\n\r\nabcnext",
	"Transfer-Encoding: Chunked\r\nTrailer: A\r\n\r\n3;x=y\r\nabc\r\n01\r\nd\r\n0\r\nA: b\r\n\r\nnext",
	"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
	"Connection: upgrade, content-length, x\r\nUpgrade: a\r\nX: 1\r\nContent-Length: 1\r\n\r\nab",
	"cookie: a\r\nCookie: b\r\nTE: trailers\r\nTrailer: A\r\nContent-Length: 1\r\n\r\na",
}

func FuzzRequest(f *testing.F) {
	for _, suffix := range seedSuffixes {
		f.Add([]byte("POST /a?b HTTP/1.1\r\nHost: a\r\n"+suffix), false)
		f.Add([]byte("GET http://b/ HTTP/1.0\r\n"+suffix), true)
	}
	f.Add([]byte("GET / HTTP/1.0\r\n"+strings.Repeat("TE:trailers\r\n", 200)+"\r\n"), false)
	f.Add([]byte("GET / HTTP/1.0\r\ncookie:a\r\nCookie:"+strings.Repeat("b", 3000)+"\r\n\r\n"), false)
	f.Fuzz(func(t *testing.T, input []byte, byteByByte bool) {
		m, decoded := decodeMessage(input, byteByByte, &downstreamConn{}, (*message).parseRequest)
		if m == nil || m.Method == "CONNECT" {
			return
		}
		in := bufio.NewReader(bytes.NewReader(input))
		if req, err := http.ReadRequest(in); err == nil {
			if req.Method != m.Method || req.Host != m.Authority {
				t.Fatalf("net/http read %q for %q; we read %q for %q", req.Method, req.Host, m.Method, m.Authority)
			}
			assertSameBody(t, req.Body, in, decoded, true)
		}

		in, decoded.remainingBytes = bufio.NewReader(encodeRequest(t, m, decoded)), 0
		req, err := http.ReadRequest(in)
		if _, badEscape := errors.AsType[*url.Error](err); badEscape || err != nil && m.Get("trailer") != "" {
			return // The upstream validates targets and trailer names.
		}
		if err != nil || req.RequestURI != m.Path {
			t.Fatalf("net/http read what we wrote as %v: %v", req, err)
		}
		assertSameBody(t, req.Body, in, decoded, len(decoded.trailers) > 0)
	})
}

func FuzzResponse(f *testing.F) {
	for _, suffix := range seedSuffixes {
		for i, line := range []string{"HTTP/1.1 200 OK", "HTTP/1.0 200", "HTTP/1.1 304 x", "HTTP/1.1 103 "} {
			f.Add([]byte(line+"\r\n"+suffix), i == 0, false)
			f.Add([]byte(line+"\r\n"+suffix), false, true)
		}
	}
	f.Fuzz(func(t *testing.T, input []byte, byteByByte, isHeadResponse bool) {
		m, decoded := decodeMessage(input, byteByByte, &upstreamConn{}, func(m *message, block []byte) *stream.StatusError { return m.parseResponse(block, isHeadResponse) })
		if m == nil || m.Status == 101 {
			return
		}
		in, req := bufio.NewReader(bytes.NewReader(input)), &http.Request{Method: "GET"}
		if isHeadResponse {
			req.Method = "HEAD"
		}
		resp, err := http.ReadResponse(in, req)
		if err != nil {
			return
		}
		defer resp.Body.Close()
		if resp.StatusCode != m.Status {
			t.Fatalf("net/http read status %d; we read %d", resp.StatusCode, m.Status)
		}
		assertSameBody(t, resp.Body, in, decoded, true)
	})
}
