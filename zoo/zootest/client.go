package zootest

import (
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/usherlb/usher/zoo/internal/wire"
)

const (
	// serverTimeout bounds every wait for a server.
	serverTimeout = time.Minute
	// maxFrameBytes is far above any server's limit, so that tests reach the server's limit first.
	maxFrameBytes = 256 << 20
)

var errExpired = errors.New("session expired")

// dialWithDeadline returns a connection whose deadline is lifetime from now.
func dialWithDeadline(addr string, lifetime time.Duration) (net.Conn, error) {
	nc, err := net.DialTimeout("tcp", addr, lifetime)
	if err != nil {
		return nil, err
	}
	return nc, nc.SetDeadline(time.Now().Add(lifetime))
}

func roundTrip(nc net.Conn, request wire.Record) ([]byte, error) {
	if _, err := nc.Write(request.Frame()); err != nil {
		return nil, err
	}
	return wire.ReadFrame(nc, maxFrameBytes)
}

// runSession opens or resumes a session, sends the requests and closes the session.
func runSession(addr string, session wire.Session, requests ...wire.Record) error {
	nc, err := dialWithDeadline(addr, serverTimeout)
	if err != nil {
		return err
	}
	defer nc.Close()
	reply, err := roundTrip(nc, wire.ConnectRequest(0, session))
	if err != nil {
		return err
	}
	session, err = wire.ParseConnectResponse(reply)
	if err != nil {
		return err
	}
	if session.ID == 0 {
		return errExpired
	}
	for i, request := range append(requests, wire.Record{}.Int32(wire.OpClose)) {
		reply, err := roundTrip(nc, append(wire.Record{}.Int32(int32(i+1)), request...))
		if err != nil {
			return err
		}
		d := wire.NewDecoder(reply)
		_, _, code := d.Int32(), d.Int64(), d.Int32()
		if code != 0 {
			return fmt.Errorf("ZooKeeper responded with error code %d", code)
		}
	}
	return nil
}

func createNode(addr, path string) error {
	const aclEntries, allPermissions, persistent = 1, 31, 0
	create := wire.Record{}.Int32(wire.OpCreate).Text(path).Buffer(nil).
		Int32(aclEntries).Int32(allPermissions).Text("world").Text("anyone").Int32(persistent)
	return runSession(addr, wire.Session{TimeoutMillis: 30_000, Password: make([]byte, 16)}, create)
}

// endSession closes another client's session, and returns once the server reports it as expired.
func endSession(addr string, session wire.Session) error {
	for deadline := time.Now().Add(serverTimeout); ; time.Sleep(5 * time.Millisecond) {
		err := runSession(addr, session)
		if errors.Is(err, errExpired) {
			return nil
		}
		if err != nil && time.Now().After(deadline) {
			return err
		}
	}
}
