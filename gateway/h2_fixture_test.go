package gateway_test

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/internal/testutil"
)

// startGatewayForH2C starts a gateway that routes every request to one HTTP/2 backend.
func startGatewayForH2C(t testing.TB, backend string, cfg gateway.Config) *gatewayFixture {
	cfg.Routes = []gateway.Route{{Service: "only"}}
	cfg.Services = map[string]gateway.Service{"only": {Backends: []string{backend}, Protocol: "h2c"}}
	return startGateway(t, cfg)
}

func startH2CBackend(t testing.TB, handler http.HandlerFunc) string {
	lis := listenLoopback(t)
	srv := &http.Server{Handler: handler, Protocols: new(http.Protocols), HTTP2: &http.HTTP2Config{MaxConcurrentStreams: 1000}}
	srv.Protocols.SetUnencryptedHTTP2(true)
	srv.MaxHeaderValueCount = 4096 // Above the gateway's limit, so that a 431 is the gateway's.
	go func() { _ = srv.Serve(lis) }()
	t.Cleanup(func() { _ = srv.Close() })
	return lis.Addr().String()
}

// startGatewayWithLimits starts a gateway whose backend never responds to /hold, streams an unbounded body
// for /endless, and responds immediately to other paths.
func startGatewayWithLimits(t testing.TB, limits gateway.Limits) *gatewayFixture {
	return startGatewayForH2C(t, startH2CBackend(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/hold":
			<-r.Context().Done()
		case "/endless":
			for chunk := make([]byte, 16<<10); ; {
				if _, err := w.Write(chunk); err != nil {
					return
				}
			}
		}
	}), gateway.Config{Limits: limits})
}

// frameClient is an HTTP/2 client that sends arbitrary frames.
type frameClient struct {
	*http2.Framer
	t            testing.TB
	conn         net.Conn
	nextStreamID uint32
}

// dialAndSend connects to addr and writes initialBytes.
func dialAndSend(t testing.TB, addr, initialBytes string) net.Conn {
	conn := testutil.Must(net.Dial("tcp", addr))
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(testutil.Timeout))
	_, _ = io.WriteString(conn, initialBytes)
	return conn
}

func dialFrames(t testing.TB, addr string, settings ...http2.Setting) *frameClient {
	conn := dialAndSend(t, addr, http2.ClientPreface)
	h2Client := &frameClient{Framer: http2.NewFramer(conn, conn), t: t, conn: conn, nextStreamID: 1}
	h2Client.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	_ = h2Client.WriteSettings(settings...)
	return h2Client
}

func encodeGETHeaders(path string, extra ...hpack.HeaderField) []byte {
	var block bytes.Buffer
	e := hpack.NewEncoder(&block)
	for _, f := range append([]hpack.HeaderField{
		{Name: ":method", Value: "GET"}, {Name: ":scheme", Value: "http"}, {Name: ":authority", Value: "a"}, {Name: ":path", Value: path},
	}, extra...) {
		f.Sensitive = true // Bypass the dynamic table, so that each block can be decoded independently.
		_ = e.WriteField(f)
	}
	return block.Bytes()
}

// sendGET sends a complete request and returns its stream ID.
func (c *frameClient) sendGET(path string, extra ...hpack.HeaderField) uint32 {
	id, block := c.nextStreamID, encodeGETHeaders(path, extra...)
	c.nextStreamID += 2
	for kind, flags := http2.FrameHeaders, http2.FlagHeadersEndStream; len(block) > 0; kind, flags = http2.FrameContinuation, 0 {
		n := min(len(block), 16<<10)
		if n == len(block) {
			flags |= http2.FlagHeadersEndHeaders
		}
		_ = c.WriteRawFrame(kind, flags, id, block[:n])
		block = block[n:]
	}
	return id
}

// readOutcome returns the stream's status, its RST_STREAM code, or "GOAWAY" and the GOAWAY code.
func (c *frameClient) readOutcome(id uint32) string {
	c.t.Helper()
	for {
		frame, err := c.ReadFrame()
		if err != nil {
			c.t.Fatalf("waiting on stream %d: %v", id, err)
		}
		switch f := frame.(type) {
		case *http2.GoAwayFrame:
			return "GOAWAY " + f.ErrCode.String()
		case *http2.RSTStreamFrame:
			if f.StreamID == id {
				return f.ErrCode.String()
			}
		case *http2.MetaHeadersFrame:
			if f.StreamID == id {
				return f.PseudoValue("status")
			}
		}
	}
}

func (c *frameClient) requireOutcome(id uint32, expected string) {
	c.t.Helper()
	if actual := c.readOutcome(id); actual != expected {
		c.t.Fatalf("stream %d: got %s, expected %s", id, actual, expected)
	}
}
