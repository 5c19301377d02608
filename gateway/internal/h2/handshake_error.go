package h2

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/net/http2"
)

const protocolAdvice = "set `protocol: http` for an HTTP/1.1 backend"

// explainDialError adds the likely cause to the error of a TLS upstream that refuses "h2" in ALPN.
func explainDialError(err error) error {
	if strings.HasSuffix(err.Error(), "no application protocol") { // crypto/tls does not export the alerts that it receives.
		return fmt.Errorf("the backend does not offer HTTP/2 (%w); %s", err, protocolAdvice)
	}
	return err
}

// explainHandshakeError adds the likely cause to err. input is the unparsed bytes that the upstream sent.
func explainHandshakeError(err error, input []byte) error {
	const tlsAlertRecord = "\x15\x03"
	violation, _ := errors.AsType[connError](err)
	switch {
	case bytes.HasPrefix(input, []byte(tlsAlertRecord)):
		return errors.New("the backend expects TLS; set `tls` for its service")
	case violation.code == http2.ErrCodeFrameSize && len(input) > 0:
		line, _, _ := bytes.Cut(input, []byte("\r\n"))
		return fmt.Errorf("the backend answered the HTTP/2 preface with %.32q; %s", line, protocolAdvice)
	}
	return fmt.Errorf("no HTTP/2 handshake: %w; %s", err, protocolAdvice)
}
