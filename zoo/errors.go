package zoo

import (
	"errors"
	"fmt"

	"github.com/go-zookeeper/zk"

	"github.com/usherlb/usher/zoo/internal/driver"
)

// Errors that callers can act on. They arrive wrapped; test them with errors.Is.
var (
	ErrNoNode      = errors.New("node does not exist")
	ErrNodeExists  = errors.New("node already exists")
	ErrBadVersion  = errors.New("node has another version")
	ErrNotEmpty    = errors.New("node has children")
	ErrNoAuth      = errors.New("not permitted by the node's ACL")
	ErrInvalidPath = errors.New("invalid path")
	ErrTooLarge    = errors.New("too large")
	ErrClosed      = errors.New("client is closed")

	// ErrAuthRequired means that the server accepts no request from a client without suitable credentials.
	ErrAuthRequired = errors.New("authentication is required: the server enforces a scheme for which this client has no credentials")
	// ErrQuotaExceeded means that a write would exceed a hard quota of the server.
	ErrQuotaExceeded = errors.New("the path's quota is exceeded")

	// ErrSessionLost means that the session which an operation was meant for has ended.
	ErrSessionLost = errors.New("session was lost")
	// ErrUnknownOutcome means that a write was sent and may or may not take effect.
	ErrUnknownOutcome = errors.New("the write may or may not have been applied")
)

// errNoReply means that the connection was lost while the request was in flight.
var errNoReply = errors.New("connection lost before the reply")

// translateError converts go-zookeeper's errors to this package's.
func translateError(err error) error {
	switch code := findErrorCode(err); {
	case code != 0:
		return code.toError()
	case errors.Is(err, zk.ErrNothing): // driver.Conn substitutes this code for an oversized reply.
		return fmt.Errorf("reply is %w: the limit is %d MiB", ErrTooLarge, driver.MaxReplySize>>20)
	case errors.Is(err, zk.ErrConnectionClosed), errors.Is(err, zk.ErrClosing), errors.Is(err, zk.ErrNoServer):
		return errNoReply
	default:
		return err
	}
}

// wrapOpError wraps err with the operation and the path. It returns nil if err is nil.
func wrapOpError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("zoo: %s %.200q: %w", op, path, err)
}

func ignoreNoNode(err error) error {
	if errors.Is(err, ErrNoNode) {
		return nil
	}
	return err
}

// wrapUnknownOutcome marks err as having interrupted a write that was already sent.
func wrapUnknownOutcome(err error) error {
	return fmt.Errorf("%w: %w", ErrUnknownOutcome, err)
}
