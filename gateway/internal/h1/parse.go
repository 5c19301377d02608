package h1

import (
	"bytes"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/usherlb/usher/gateway/internal/stream"
)

// The parser is hand-written because a proxy needs what library parsers discard:
// the order and case of every field, and an error for each ambiguity that
// they resolve heuristically.

func newBadRequestError(reason string) *stream.StatusError {
	return &stream.StatusError{Status: 400, Reason: reason}
}

// message is a parsed start line and header section.
type message struct {
	stream.Headers
	isHTTP10  bool  // HTTP/1.0
	closeConn bool  // the sender will not reuse the connection
	framing   int64 // a length in bytes, chunked or untilClose

	expectsContinue  bool
	keepAliveTimeout time.Duration // 0 if the message states none
}

// maxRetainedHeaderBytes is the size of the largest header section whose memory a connection keeps for reuse.
const maxRetainedHeaderBytes = 4 << 10

// releaseLargeHeaders drops large headers, so that an idle connection's memory does not depend on its last message.
func (m *message) releaseLargeHeaders() {
	if m.SharedBytes > maxRetainedHeaderBytes || cap(m.Fields) > 64 {
		m.Headers = stream.Headers{}
	}
}

// parseFields splits block, whose lines end in LF, into the text before offset start and the fields
// after it. It modifies block. If lenient is set, it accepts whitespace before a colon and folded
// lines, as a proxy may in a response (RFC 9112, 5.1 and 5.2).
func parseFields(block []byte, start int, lenient bool, fields []stream.HeaderField) (string, []stream.HeaderField, *stream.StatusError) {
	for offset := start; offset < len(block); {
		rest := block[offset:]
		var upperCaseMask uint64
		i := 0
		for ; httpguts.IsTokenRune(rune(rest[i])); i++ {
			if c := rest[i]; 'A' <= c && c <= 'Z' {
				rest[i], upperCaseMask = c|0x20, upperCaseMask|1<<i
			}
		}
		for lenient && i > 0 && isSpace(rest[i]) {
			i++
		}
		if i == 0 || rest[i] != ':' {
			return "", fields, newBadRequestError("a header line is malformed or folded")
		}
		if len(fields) == stream.MaxFields {
			return "", fields, stream.ErrHeadersTooLarge
		}
		fields = append(fields, stream.HeaderField{UpperCaseMask: upperCaseMask})

		end := bytes.IndexByte(rest, '\n') + 1
		if lenient && end < len(rest) && isSpace(rest[end]) {
			rest = unfoldLines(rest)
			block, end = block[:offset+len(rest)], bytes.IndexByte(rest, '\n')+1
		}
		offset += end
	}

	text := string(block) // one allocation for every name and value
	rest := text[start:]
	for i := range fields {
		colon, end := strings.IndexByte(rest, ':'), strings.IndexByte(rest, '\n')
		f := &fields[i]
		f.Name, f.Value, rest = rest[:colon], trimSpace(strings.TrimSuffix(rest[colon+1:end], "\r")), rest[end+1:]
		if lenient {
			f.Name = trimSpace(f.Name)
		}
		if !httpguts.ValidHeaderFieldValue(f.Value) {
			return "", fields, newBadRequestError("a header's value has a control character")
		}
	}
	return text[:start], fields, nil
}

// unfoldLines joins, in place, each line that starts with whitespace to the previous one with a single space.
func unfoldLines(block []byte) []byte {
	unfolded := block[:0]
	for line := range bytes.Lines(block) {
		if isSpace(line[0]) {
			unfolded = append(bytes.TrimRight(unfolded, " \t\r\n"), ' ')
			line = bytes.TrimLeft(line, " \t")
		}
		unfolded = append(unfolded, line...)
	}
	return unfolded
}

func isSpace(c byte) bool { return c == ' ' || c == '\t' }

func trimSpace(s string) string {
	for s != "" && isSpace(s[0]) {
		s = s[1:]
	}
	for s != "" && isSpace(s[len(s)-1]) {
		s = s[:len(s)-1]
	}
	return s
}

// parse stores block's fields in m, and returns its start line without the terminator.
func (m *message) parse(block []byte, lenient bool) (line string, statusErr *stream.StatusError) {
	line, fields, statusErr := parseFields(block, bytes.IndexByte(block, '\n')+1, lenient, m.Fields[:0])
	*m = message{Fields: fields, SharedBytes: len(block)}
	if statusErr != nil {
		m.Fields = fields[:0]
	}
	return strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r"), statusErr
}

// setVersion treats any minor version above 1 as 1.1 (RFC 9110, 2.5), and returns the major version's digit.
func (m *message) setVersion(version string) (major byte, statusErr *stream.StatusError) {
	number, ok := strings.CutPrefix(version, "HTTP/")
	if !ok || len(number) != len("1.1") || !isDigit(number[0]) || number[1] != '.' || !isDigit(number[2]) {
		return 0, newBadRequestError("the first line is malformed")
	}
	m.isHTTP10 = number <= "1.0"
	return number[0], nil
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func (m *message) parseRequest(block []byte) *stream.StatusError {
	line, statusErr := m.parse(block, false)
	if statusErr != nil {
		return statusErr
	}
	method, rest, _ := strings.Cut(line, " ")
	target, version, _ := strings.Cut(rest, " ")
	if !httpguts.ValidHeaderFieldName(method) {
		return newBadRequestError("the first line is malformed")
	}
	m.Method = method
	major, statusErr := m.setVersion(version)
	if statusErr != nil {
		return statusErr
	}
	if major != '1' {
		return &stream.StatusError{Status: 505, Reason: "the HTTP version is not supported"}
	}

	hostCount := 0
	m.Fields = slices.DeleteFunc(m.Fields, func(f stream.HeaderField) bool {
		if f.Name == "host" {
			m.Authority = f.Value
			hostCount++
		}
		return f.Name == "host"
	})
	m.Path = target
	if !strings.HasPrefix(target, "/") && strings.Contains(target, "://") {
		m.setAbsoluteTarget(target)
	}
	switch {
	case hostCount > 1 || hostCount == 0 && !m.isHTTP10 || !httpguts.ValidHostHeader(m.Authority):
		return newBadRequestError("the request needs one valid Host")
	case method != "CONNECT" && !stream.IsValidTarget(m.Path):
		return newBadRequestError("the request's target is malformed")
	}
	if statusErr := m.consumeHopByHop(0); statusErr != nil {
		return statusErr
	}
	// A tunnel that carries HTTP would let requests bypass routing.
	if upgrade := strings.ToLower(m.Upgrade); m.framing == chunked || m.isHTTP10 || strings.Contains(upgrade, "h2") ||
		strings.Contains(upgrade, "http/") || strings.Contains(upgrade, "tls/") {
		m.Upgrade = ""
	}
	return nil
}

// setAbsoluteTarget reads "http://host/path", whose host overrides the Host field (RFC 9112, 3.2.2).
func (m *message) setAbsoluteTarget(target string) {
	scheme, rest, _ := strings.Cut(target, "://")
	end := strings.IndexAny(rest+"/", "/?")
	if u, err := url.Parse(scheme + "://" + rest[:end]); err == nil && (u.Scheme == "http" || u.Scheme == "https") &&
		end > 0 && u.Host == rest[:end] {
		m.Authority, m.Path = u.Host, "/"+strings.TrimPrefix(rest[end:], "/")
	}
}

func (m *message) parseResponse(block []byte, isHeadResponse bool) *stream.StatusError {
	line, statusErr := m.parse(block, true)
	if statusErr != nil {
		return statusErr
	}
	version, rest := cutWord(line)
	digits, reason := cutWord(rest)
	if _, statusErr := m.setVersion(version); statusErr != nil {
		return statusErr
	}
	m.Status, _ = strconv.Atoi(digits)
	if len(digits) != 3 || m.Status < 100 {
		return newBadRequestError("the status line is malformed")
	}
	if httpguts.ValidHeaderFieldValue(reason) {
		m.Reason = reason
	}

	bodiless := m.IsInformational() || stream.IsBodiless(isHeadResponse, m.Status)
	m.normalizeFraming(bodiless || m.Status == 101)
	if statusErr := m.consumeHopByHop(untilClose); statusErr != nil {
		return statusErr
	}
	switch {
	case m.Status == 101:
		m.framing = untilClose
	case bodiless:
		m.framing = 0
	}
	m.closeConn = m.closeConn || m.framing == untilClose
	return nil
}

// cutWord splits text at its first run of whitespace.
func cutWord(text string) (word, rest string) {
	for i := range len(text) {
		if isSpace(text[i]) {
			return text[:i], trimSpace(text[i:])
		}
	}
	return text, ""
}
