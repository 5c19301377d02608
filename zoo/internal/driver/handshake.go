package driver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/usherlb/usher/zoo/internal/wire"
)

// maxConnectResponseSize bounds a ConnectResponse, whose password has 16 bytes.
const maxConnectResponseSize = 256

// readConnectResponse reads a ConnectResponse. Its ID is 0 if the server does not know the session.
func readConnectResponse(r io.Reader) (wire.Session, error) {
	frame, err := wire.ReadFrame(r, maxConnectResponseSize)
	switch {
	case errors.Is(err, wire.ErrTooLarge):
		return wire.Session{}, fmt.Errorf("%w: the handshake frame exceeds %d bytes", ErrInvalidResponse, maxConnectResponseSize)
	case errors.Is(err, io.EOF):
		return wire.Session{}, fmt.Errorf("the server closed the connection, as it does without a quorum, above maxClientCnxns, after losing data, or when it requires TLS or a client certificate: %w", err)
	case err != nil:
		return wire.Session{}, err
	}
	response, err := wire.ParseConnectResponse(frame)
	if err != nil {
		return wire.Session{}, fmt.Errorf("%w: %w", ErrInvalidResponse, err)
	}
	if response.ID != 0 && response.TimeoutMillis <= 0 {
		return wire.Session{}, fmt.Errorf("%w: the session timeout is %d ms", ErrInvalidResponse, response.TimeoutMillis)
	}
	return response, nil
}

// Authenticate sends digest credentials, "user:password", directly after the handshake, and returns the
// server's error code. A server discards credentials with the connection, and go-zookeeper's AddAuth
// would let other requests precede them.
func Authenticate(conn io.ReadWriter, credentials string) (code int32, err error) {
	const xid, authType = -4, 0
	request := wire.Record{}.Int32(xid).Int32(wire.OpAuth).Int32(authType).Text("digest").Text(credentials)
	if _, err := conn.Write(request.Frame()); err != nil {
		return 0, err
	}
	// A new connection has no watches, so the next frame is the reply.
	frame, err := wire.ReadFrame(conn, replyHeaderSize)
	if err != nil {
		return 0, err
	}
	reply := wire.NewDecoder(frame)
	_, _, code = reply.Int32(), reply.Int64(), reply.Int32()
	return code, reply.Err()
}

// CloseSession resumes session on conn, closes the session, and closes conn. It sends a last
// zxid of 0, so that a server that lost its data responds instead of closing the connection.
func CloseSession(ctx context.Context, conn net.Conn, session wire.Session) error {
	closeConn := func() { _ = conn.Close() }
	defer closeConn()
	defer context.AfterFunc(ctx, closeConn)()

	if _, err := conn.Write(wire.ConnectRequest(0, session).Frame()); err != nil {
		return err
	}
	response, err := readConnectResponse(conn)
	if err != nil || response.ID == 0 {
		return err
	}
	const xid = 1
	if _, err := conn.Write(wire.Record{}.Int32(xid).Int32(wire.OpClose).Frame()); err != nil {
		return err
	}
	// A new connection has no watches, so the next frame is the reply.
	_, err = wire.ReadFrame(conn, replyHeaderSize)
	return err
}
