package h1

import (
	"bytes"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/usherlb/usher/gateway/internal/stream"
)

// A body's framing is its length in bytes, or one of these.
const (
	chunked    = -1
	untilClose = -2
)

// normalizeFraming rewrites a response's irregular but unambiguous framing fields, and removes
// the fields that have no meaning in it. framedByStatus is true if the status or method determines the framing instead.
func (m *message) normalizeFraming(framedByStatus bool) {
	for i := len(m.Fields) - 1; i >= 0; i-- {
		meaningless := false
		switch f := &m.Fields[i]; f.Name {
		case "content-length":
			f.Value = stream.CollapseList(f.Value)
			if framedByStatus {
				_, valid := stream.ParseLength(f.Value)
				meaningless = !valid
			}
		case "transfer-encoding":
			meaningless = framedByStatus || strings.EqualFold(f.Value, "identity")
		case "te":
			meaningless = true
		}
		if meaningless {
			m.Fields = slices.Delete(m.Fields, i, i+1)
		}
	}
}

// consumeHopByHop applies the hop-by-hop fields to m, and removes them.
// defaultFraming is the framing of a message that states none (RFC 9112, 6.3).
func (m *message) consumeHopByHop(defaultFraming int64) *stream.StatusError {
	var options map[string]bool // the fields that Connection names
	var keepAlive, upgrading, isChunked, hasTE bool
	length := int64(-1)
	kept := m.Fields[:0]
	for _, f := range m.Fields {
		switch f.Name {
		case "content-length":
			n, ok := stream.ParseLength(f.Value)
			if !ok || length >= 0 && n != length {
				return newBadRequestError("Content-Length is invalid or has conflicting values")
			}
			if length >= 0 {
				continue
			}
			length = n
		case "transfer-encoding":
			if isChunked || m.isHTTP10 || len(f.Value) != len("chunked") || !strings.EqualFold(f.Value, "chunked") {
				return newBadRequestError(`Transfer-Encoding may only be "chunked", once, in HTTP/1.1`)
			}
			isChunked = true
		case "connection":
			for option := range strings.SplitSeq(f.Value, ",") {
				option = strings.ToLower(trimSpace(option))
				switch option {
				case "close":
					m.closeConn = true
				case "keep-alive":
					keepAlive = true
				case "upgrade":
					upgrading = true
				case "te", "content-length":
				default:
					if options == nil {
						options = map[string]bool{}
					}
					options[option] = true
				}
			}
		case "upgrade":
			m.Upgrade = f.Value
		case "expect":
			m.expectsContinue = true
		case "keep-alive":
			if timeout, ok := parseKeepAlive(f.Value); ok && m.Status != 0 {
				m.keepAliveTimeout, m.closeConn = timeout, m.closeConn || timeout == 0
			}
		case "te":
			if hasTE || !httpguts.HeaderValuesContainsToken([]string{f.Value}, "trailers") {
				continue
			}
			f.Value, hasTE = "trailers", true
		}
		if !stream.IsHopByHop(f.Name) {
			kept = append(kept, f)
		}
	}
	m.Fields = kept
	if options != nil {
		m.Fields = slices.DeleteFunc(kept, func(f stream.HeaderField) bool { return options[f.Name] })
	}
	if !upgrading && m.Status != 101 {
		m.Upgrade = ""
	}
	m.closeConn = m.closeConn || m.isHTTP10 && !keepAlive
	switch {
	case isChunked && length >= 0:
		return newBadRequestError("both Content-Length and Transfer-Encoding are present")
	case isChunked:
		m.framing = chunked
	case length >= 0:
		m.framing = length
	default:
		m.framing = defaultFraming
	}
	return nil
}

// parseChunkSize reads a chunk's first line, without its CRLF. Extensions are dropped.
func parseChunkSize(line []byte) (int64, bool) {
	digits, extensions, extended := bytes.Cut(line, []byte(";"))
	if extended {
		digits = bytes.TrimRight(digits, " \t")
	}
	size, err := strconv.ParseUint(string(digits), 16, 62)
	return int64(size), err == nil && httpguts.ValidHeaderFieldValue(string(extensions))
}

// isForbiddenTrailer reports whether f affects framing or routing, and so must not be forwarded as a trailer.
func isForbiddenTrailer(f stream.HeaderField) bool {
	return stream.IsHopByHop(f.Name) || f.Name == "content-length" || f.Name == "host" || f.Name == "te"
}
